// Every kind of symbol that a user probe has to tell apart. It calls each function a known number of times.
#include <stdlib.h>

#define FUNCTION __attribute__((noipa))

volatile int sink;

FUNCTION void plain(void) { sink += 1; }

FUNCTION void __original(void) { sink += 2; }
void alias(void) __attribute__((alias("__original")));

static FUNCTION void namesake(void) { sink += 3; }
void other_unit(void);

// The names are those that GCC gives to clones and pieces, spelt out so that they do not depend on its mood.
FUNCTION void cloned(void) { sink += 4; }
static void cloned_clone(void) __asm__("cloned.constprop.0.isra.0");
static FUNCTION void cloned_clone(void) { sink += 5; }

static void split_cold(void) __asm__("split.cold");
static FUNCTION void split_cold(void) { sink += 6; }
static void split_part(void) __asm__("split.part.0");
static FUNCTION void split_part(void) { sink += 7; }
FUNCTION void split(void) {
  split_cold();
  split_part();
}

static void inlined_part(void) __asm__("inlined.part.0");
static FUNCTION void inlined_part(void) { sink += 8; }

static FUNCTION void implementation(void) { sink += 9; }
static void (*pick(void))(void) { return implementation; }
void indirect(void) __attribute__((ifunc("pick")));

int main(void) {
  for (int i = 0; i < 10; i++) {
    plain();
    alias();
    __original();
    namesake();
    other_unit();
    cloned();
    cloned_clone();
    split();
    inlined_part();
    indirect();
  }
  return getenv("FAIL") != NULL;
}
