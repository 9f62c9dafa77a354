// Each function's calls and returns are known: see matrix.test.js.
#define KEEP __attribute__((noinline, visibility("default")))
volatile int sink;

KEEP int m_leaf(int x) { return (sink = x) + 1; }
KEEP int m_tail(int x) { return x & 1 ? m_leaf(x) : sink; }
int (*volatile target)(int) = m_leaf;
KEEP int m_indirect(int x) { return target(x + 1); }
KEEP int m_deep(int n) {
  sink = n;
  return n ? sink = m_deep(n - 1) + 1, sink : 0;
}

int main(void) {
  for (int i = 0; i < 100; i++) sink = m_leaf(i) + m_tail(i) + m_indirect(i);
  return m_deep(299) != 299;
}
