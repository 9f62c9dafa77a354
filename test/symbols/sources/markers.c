// USDT markers with a semaphore, two sites of one name, and arguments of several kinds.
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore, shop_stock_semaphore;

int stock[4] = {5, 6, 7, 8};

__attribute__((noipa)) void sell(long price, unsigned char count) {
  if (shop_sale_semaphore) DTRACE_PROBE2(shop, sale, price, count);
}

int main(void) {
  DTRACE_PROBE1(shop, stock, stock[2]);
  DTRACE_PROBE1(shop, stock, -3);
  sell(-100, 200);
}
