// Plays the scene that its first argument names, whose calls are known. It prints "ready", plays when a line comes on
// stdin, prints what it saw as one line of JSON, and ends with stdin. Files go into the current directory.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TIMES(n) for (int i = 0; i < (n); i++)
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define MS 1000000L

static char *argument;
static char block[4096] __attribute__((aligned(4096)));

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MS + time.tv_nsec;
}

static void nap(long nanoseconds) { MUST(syscall(SYS_nanosleep, &(struct timespec){0, nanoseconds}, NULL) == 0); }

static void execs(void) {
  pid_t child = fork();
  if (child == 0) _exit(execl("/bin/true", "/bin/true", "one", "two", NULL));
  waitpid(child, NULL, 0);
  printf("\"child\":%d", child);
}

static void opens(void) {
  char present[] = "present", absent[] = "absent";
  printf("\"fd\":%d", open(present, O_CREAT | O_WRONLY, 0600));
  MUST(open(absent, O_RDONLY) < 0);
}

static void stats(void) {
  char present[] = "/dev/null", absent[] = "absent";
  struct stat status;
  MUST(syscall(SYS_stat, present, &status) == 0);
  MUST(syscall(SYS_newfstatat, AT_FDCWD, absent, &status, 0) < 0);
}

static void kills(void) {
  pid_t child = fork();
  if (child == 0) _exit(pause());
  MUST(kill(child, SIGTERM) == 0);
  waitpid(child, NULL, 0);
  MUST(kill(child, SIGHUP) < 0);
  printf("\"child\":%d", child);
}

static void naps(void) {
  long began = now();
  TIMES(10) nap(5 * MS);
  printf("\"elapsed\":%ld", now() - began);
  TIMES(30) getppid();
  TIMES(7) getpid();
}

static void writes(void) {
  int fd = open("/dev/null", O_WRONLY);
  TIMES(5) MUST(write(fd, block, 100) == 100);
  TIMES(3) MUST(write(fd, block, 4096) == 4096);
  printf("\"fd\":%d", fd);
}

// The argument is a block device.
static void disk(void) {
  int fd = open(argument, O_RDONLY | O_DIRECT);
  long began = now();
  TIMES(25) MUST(read(fd, block, sizeof block) == sizeof block);
  printf("\"elapsed\":%ld", now() - began);
}

static void connects(void) {
  struct sockaddr_in server = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, client;
  socklen_t size = sizeof server;
  int listener = socket(AF_INET, SOCK_STREAM, 0), caller = socket(AF_INET, SOCK_STREAM, 0);
  MUST(bind(listener, &server, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, &server, &size) == 0);
  MUST(connect(caller, &server, size) == 0);
  MUST(accept(listener, &client, &size) >= 0);
  printf("\"server\":%d,\"client\":%d", ntohs(server.sin_port), ntohs(client.sin_port));
}

static void files(void) {
  int fd = open("data", O_CREAT | O_RDWR, 0600);
  TIMES(6) MUST(write(fd, block, sizeof block) == sizeof block);
  lseek(fd, 0, SEEK_SET);
  TIMES(4) MUST(read(fd, block, sizeof block) == sizeof block);
  close(fd);
}

static int is_asleep(pid_t pid) {
  char path[32], state = 0;
  sprintf(path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "r");
  MUST(fscanf(file, "%*d %*s %c", &state) == 1);
  fclose(file);
  return state == 'S';
}

// A FIFO is a file whose reads can be made slow. The first waits for 50 ms, and the second finds its byte there.
static void slow(void) {
  MUST(mkfifo("fifo", 0600) == 0);
  int fd = open("fifo", O_RDWR);
  if (fork() == 0) {
    while (!is_asleep(getppid())) nap(MS);
    nap(50 * MS);
    _exit(write(fd, block, 4) != 4);
  }
  long began = now();
  MUST(read(fd, block, 3) == 3);
  long between = now();
  MUST(read(fd, block, 1) == 1);
  printf("\"slow\":%ld,\"fast\":%ld", between - began, now() - between);
  wait(NULL);
}

static void resolves(void) {
  char name[] = "localhost";
  struct addrinfo *found;
  long began = now();
  MUST(getaddrinfo(name, NULL, &(struct addrinfo){.ai_family = AF_INET}, &found) == 0);
  printf("\"elapsed\":%ld", now() - began);
}

// The argument is a path for a link.
static void links(void) {
  TIMES(9) MUST(symlink("target", argument) == 0 && unlink(argument) == 0);
}

#define SCENE(name) {#name, name}
static const struct {
  const char *name;
  void (*play)(void);
} scenes[] = {SCENE(execs), SCENE(opens),    SCENE(stats), SCENE(kills), SCENE(naps),     SCENE(writes),
              SCENE(disk),  SCENE(connects), SCENE(files), SCENE(slow),  SCENE(resolves), SCENE(links)};

int main(int argc, char **argv) {
  argument = argv[argc - 1];
  puts("ready");
  fflush(stdout);
  getchar();
  printf("{");
  TIMES((int)(sizeof scenes / sizeof *scenes)) if (!strcmp(argv[1], scenes[i].name)) scenes[i].play();
  puts("}");
  fflush(stdout);
  while (getchar() != EOF) continue;
  return 0;
}
