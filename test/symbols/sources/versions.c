// A library with two versions of one function.
int parse_old(void) { return 1; }
int parse_new(void) { return 2; }
__asm__(".symver parse_old, parse@V1");
__asm__(".symver parse_new, parse@@V2");
