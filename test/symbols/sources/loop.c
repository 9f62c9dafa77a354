// Ten calls of a function that is nothing but a loop, of five passes.
volatile int left;

__attribute__((noipa)) void drain(void) {
  while (--left > 0) continue;
}

int main(void) {
  for (int i = 0; i < 10; i++) left = 5, drain();
}
