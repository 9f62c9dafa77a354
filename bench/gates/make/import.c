#include "ledger.h"
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

static int import_rows(sqlite3_stmt *insert, FILE *file) {
  char customer[32];
  int cents, rows = 0;
  for (; fscanf(file, " %31[^,],%d", customer, &cents) == 2; rows++) {
    sqlite3_bind_text(insert, 1, customer, -1, SQLITE_TRANSIENT);
    sqlite3_bind_int(insert, 2, cents);
    if (sqlite3_step(insert) != SQLITE_DONE) errx(1, "cannot insert a sale");
    sqlite3_reset(insert);
  }
  return rows;
}

void import_files(sqlite3 *db, char **paths, int count) {
  FILE *journal = open_file("journal.txt", "w");
  sqlite3_stmt *insert = prepare(db, "insert into sales(customer, cents) values(?, ?)");
  run_sql(db, "begin");
  for (int i = 0; i < count; i++) {
    FILE *file = open_file(paths[i], "r");
    fprintf(journal, "%s %d\n", paths[i], import_rows(insert, file));
    fflush(journal);
    fclose(file);
  }
  run_sql(db, "commit");
  sqlite3_finalize(insert);
  fsync(fileno(journal));
  fclose(journal);
}
