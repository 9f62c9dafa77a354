// Functions and USDT markers with known counts.
// cc: -O2
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

#define KEEP __attribute__((noipa))

unsigned short shop_sale_semaphore __attribute__((section(".probes")));
unsigned short shop_open_semaphore __attribute__((section(".probes")));
volatile int sink;

namespace db {
KEEP int get(int key) { return key < 0 ? -1 : key; }
KEEP void put(const char *name, long size) { sink = name[0] + size; }
}  // namespace db

#ifdef __x86_64__
// The kernel cannot probe an instruction with a lock prefix, and after this one the arguments have changed.
__asm__(".text\n.globl odd_locked\n.type odd_locked, @function\nodd_locked: lock xaddl %esi, (%rdi)\nret\n.size odd_locked, .-odd_locked");
extern "C" void odd_locked(volatile int *);
#else
static void odd_locked(volatile int *) {}
#endif
extern "C" KEEP void odd_plain() { sink = 1; }

struct Item {
  long id;
  short price;
};

KEEP void sell(Item *item) {
  if (shop_sale_semaphore) DTRACE_PROBE3(shop, sale, item->id, item->price, -7);
}

int main() {
  char name[] = "users";
  DTRACE_PROBE(shop, open);
  for (int i = 0; i < 30; i++) db::get(i < 10 ? -5 : 3);
  for (int i = 0; i < 4; i++) db::put(name, 100);
  Item item = {42, -3};
  for (int i = 0; i < 5; i++) sell(&item);
  odd_locked(&sink);
  odd_plain();
}
