// Each function's calls and returns are known: see matrix.test.js.
#include <stdexcept>
#include <string>
#define KEEP __attribute__((noinline, visibility("default")))
volatile int sink;

KEEP int m_throws(int x) {
  if (x % 10 == 0) throw std::runtime_error("tenth");
  return sink = x;
}
KEEP int m_unwinds(int x) {
  std::string held(100 + sink % 2, 'x');
  return m_throws(x) + held.size();
}
KEEP int m_catches(int x) {
  try {
    return m_unwinds(x);
  } catch (const std::exception &) {
    return -1;
  }
}

int main() {
  for (int i = 0; i < 100; i++) sink = m_catches(i);
}
