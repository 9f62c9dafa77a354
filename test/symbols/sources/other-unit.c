extern volatile int sink;

static __attribute__((noipa)) void namesake(void) { sink += 10; }

void other_unit(void) { namesake(); }
