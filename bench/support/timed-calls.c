// Until it is killed, calls lseek on no descriptor twice a millisecond, with the monotonic time in milliseconds as offset.
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int main(void) {
  for (struct timespec now; clock_gettime(CLOCK_MONOTONIC, &now) == 0; usleep(500))
    syscall(SYS_lseek, -1, now.tv_sec * 1000 + now.tv_nsec / 1000000, 0);
  return 1;
}
