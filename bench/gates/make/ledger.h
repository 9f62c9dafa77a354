#include <sqlite3.h>
#include <stdio.h>

void run_sql(sqlite3 *db, const char *sql);
sqlite3_stmt *prepare(sqlite3 *db, const char *sql);
FILE *open_file(const char *path, const char *mode);

void import_files(sqlite3 *db, char **paths, int count);
void write_report(sqlite3 *db, const char *path);
