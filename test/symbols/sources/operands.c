// USDT markers whose operands the compiler chooses, and some that are written out.
#include <sys/sdt.h>

short table[4] = {-10, -20, -30, -40};
int grid[2][4] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
struct {
  int first;
  signed char second;
} pair = {1, -127};

__attribute__((noipa)) void look(long row, long column) {
  DTRACE_PROBE4(app, chosen, table[column], grid[row][column], pair.second, table[3]);
}

__attribute__((noipa)) void name(void) { DTRACE_PROBE1(app, address, table); }

int main(void) {
  look(1, 2);
  name();
  __asm__ volatile(STAP_PROBE_ASM(app, written, 1@%%ah -1@%%ah %%ecx 8f@%%xmm0) : : "a"(0x8105), "c"(-7));
}
