// Overloads, of which one is inlined, and a function whose DWARF has no linkage name.
volatile int sink;

namespace db {
struct Conn {
  int send(int n);
  int send(long n);
};
int Conn::send(int n) { return sink += n; }
__attribute__((noinline)) int Conn::send(long n) { return sink -= n; }
}

static inline __attribute__((always_inline)) int hidden(int n) { return sink ^= n; }
int (*volatile pointer)(int) = hidden;

int main(int count, char **) { return db::Conn().send(count) + db::Conn().send(1L + count) + hidden(count); }
