#include "ledger.h"

static int read_sales(sqlite3 *db, int *ids, int *cents, int room) {
  sqlite3_stmt *all = prepare(db, "select id, cents from sales order by id");
  int count = 0;
  for (; count < room && sqlite3_step(all) == SQLITE_ROW; count++) {
    ids[count] = sqlite3_column_int(all, 0);
    cents[count] = sqlite3_column_int(all, 1);
  }
  sqlite3_finalize(all);
  return count;
}

void write_report(sqlite3 *db, const char *path) {
  int ids[1000], cents[1000];
  int count = read_sales(db, ids, cents, 1000);
  FILE *report = open_file(path, "w");
  for (int i = 0; i < count; i++) {
    fprintf(report, "%d %d\n", ids[i], cents[i]);
  }
  fclose(report);
}
