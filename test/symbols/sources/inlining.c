// Functions that are inlined and also have a copy of their own, and some that are only ever called.
volatile int sink;

int both(int n) { return sink += n; }
extern int both_alias(int) __attribute__((alias("both")));

static inline __attribute__((always_inline)) int local_both(int n) { return sink ^= n; }
int (*volatile pointer)(int) = local_both;

__attribute__((noinline)) int called(int n) { return sink -= n; }

int main(int count, char **words) { return both(count) + local_both(count) + called(count) + pointer(count); }
