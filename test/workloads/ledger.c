// Writes 40 rows to rows.txt. With -DREGRESSED it flushes and syncs each row, and the lines of its other calls move.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#ifdef REGRESSED
#line 100
#endif
int main(void) {
  int log = open("log.txt", O_WRONLY | O_CREAT | O_TRUNC, 0644);
  FILE *rows = fopen("rows.txt", "w");
  for (int i = 0; i < 60; i++)
    if (write(log, "x", 1) < 0) return 1;
  for (int i = 0; i < 40; i++) {
    fprintf(rows, "%d\n", i);
#ifdef REGRESSED
#line 500
    fflush(rows);
    fsync(fileno(rows));
#endif
  }
  return fclose(rows);
}
