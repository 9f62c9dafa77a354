#include "ledger.h"
#include <err.h>

void run_sql(sqlite3 *db, const char *sql) {
  if (sqlite3_exec(db, sql, NULL, NULL, NULL) != SQLITE_OK) errx(1, "%s", sqlite3_errmsg(db));
}

sqlite3_stmt *prepare(sqlite3 *db, const char *sql) {
  sqlite3_stmt *statement;
  if (sqlite3_prepare_v2(db, sql, -1, &statement, NULL) != SQLITE_OK) errx(1, "%s", sqlite3_errmsg(db));
  return statement;
}

FILE *open_file(const char *path, const char *mode) {
  FILE *file = fopen(path, mode);
  if (!file) err(1, "%s", path);
  return file;
}

int main(int argc, char **argv) {
  sqlite3 *db;
  if (sqlite3_open("ledger.db", &db) != SQLITE_OK) errx(1, "%s", sqlite3_errmsg(db));
  run_sql(db, "create table sales(id integer primary key, customer text, cents integer)");
  import_files(db, argv + 1, argc - 1);
  write_report(db, "report.txt");
  return sqlite3_close(db);
}
