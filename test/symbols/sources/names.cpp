// C++ names: overloads, templates, operators, destructors.
#define FUNCTION __attribute__((noipa))

volatile int sink;

namespace db {
struct query_plan {};
FUNCTION void query(int) { sink = 1; }
FUNCTION void query(char *) { sink = 2; }
FUNCTION void query(char **) { sink = 3; }
template <typename T> FUNCTION T largest(T value) { return value; }
template int largest<int>(int);
struct Table {
  virtual ~Table();
  int size() const;
  void operator()(int);
};
FUNCTION Table::~Table() { sink = 4; }
FUNCTION int Table::size() const { return sink; }
FUNCTION void Table::operator()(int) { sink = 5; }
} // namespace db

FUNCTION void explain(db::query_plan) { sink = 6; }

int main() {}
