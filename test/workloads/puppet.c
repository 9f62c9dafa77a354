// Does what it is told: each argument is an order or, with none, each line of stdin, which it answers with a line.
// Strings are given in hexadecimal, so that they can hold any byte.
// cc: -static
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char *program;
static sem_t old_thread_go;
static char *old_thread_order;
static sem_t old_thread_done;
static volatile int flooding;
static pthread_t flooders[2];
static int flooder_count;

static void obey(char *order);

static char *unhex(const char *hex) {
  char *text = calloc(strlen(hex) / 2 + 1, 1);
  for (size_t i = 0; hex[2 * i]; i++) sscanf(hex + 2 * i, "%2hhx", text + i);
  return text;
}

// A string in a page that this process has never touched, as a literal in a fresh program is.
static char *untouched(const char *text) {
  int fd = memfd_create("untouched", 0);
  if (pwrite(fd, text, strlen(text) + 1, 0) < 0) exit(2);
  char *page = mmap(NULL, strlen(text) + 1, PROT_READ, MAP_PRIVATE, fd, 0);
  close(fd);
  return page;
}

// A number, s:HEX for a string's address, u:HEX for an untouched one's, or "argv".
static long word(const char *text) {
  static char *just_program[2];
  if (!text) return 0;
  if (text[0] == 's') return (long)unhex(text + 2);
  if (text[0] == 'u') return (long)untouched(unhex(text + 2));
  if (text[0] == 'a') return just_program[0] = program, (long)just_program;
  return text[0] == '-' ? strtol(text, NULL, 0) : (long)strtoul(text, NULL, 0);
}

static void pin(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu, &set);
  if (sched_setaffinity(0, sizeof set, &set)) exit(2);
}

static void *obey_in_thread(void *order) {
  obey(order);
  return NULL;
}

static void *old_thread(void *unused) {
  for (;;) {
    while (sem_wait(&old_thread_go)) continue;
    obey(old_thread_order);
    sem_post(&old_thread_done);
  }
  return unused;
}

// Pauses now and then, so that a flood leaves time for the commands under test.
static void *flood(void *unused) {
  long count = 0;
  while (flooding) {
    syscall(SYS_getppid, count % 7, 0);
    if (++count % 500 == 0) usleep(500);
  }
  (void)unused;
  return (void *)count;
}

static void obey(char *order) {
  char *rest;
  const char *verb = strtok_r(order, " \n", &rest);
#define NEXT word(strtok_r(NULL, " \n", &rest))
  if (!strcmp(verb, "call")) {  // call COUNT NUMBER ARGUMENT...
    long count = NEXT, number = NEXT, a[6];
    for (int i = 0; i < 6; i++) a[i] = NEXT;
    while (count--) syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
#ifdef __x86_64__
  } else if (!strcmp(verb, "call32")) {  // call32 COUNT NUMBER ARGUMENT, through int 0x80
    long count = NEXT, number = NEXT, argument = NEXT, result;
    while (count--) __asm__ volatile("int $0x80" : "=a"(result) : "a"(number), "b"(argument) : "memory", "r8", "r9", "r10", "r11");
#endif
  } else if (!strcmp(verb, "cpu")) {
    pin(NEXT);
  } else if (!strcmp(verb, "name")) {
    prctl(PR_SET_NAME, NEXT);
  } else if (!strcmp(verb, "nice")) {
    setpriority(PRIO_PROCESS, 0, NEXT);
  } else if (!strcmp(verb, "uid")) {
    if (setuid(NEXT)) exit(2);
  } else if (!strcmp(verb, "ids")) {
    dprintf(1, "%d %d %ld ", getpid(), gettid(), syscall(SYS_getppid));
  } else if (!strcmp(verb, "thread")) {
    pthread_t thread;
    pthread_create(&thread, NULL, obey_in_thread, rest);
    pthread_join(thread, NULL);
  } else if (!strcmp(verb, "old-thread")) {  // in the thread that has been there from the start
    old_thread_order = rest;
    sem_post(&old_thread_go);
    while (sem_wait(&old_thread_done)) continue;
  } else if (!strcmp(verb, "fork")) {
    pid_t child = fork();
    if (child == 0) obey(rest), _exit(0);
    waitpid(child, NULL, 0);
  } else if (!strcmp(verb, "exec")) {  // the new program's first line is the answer
    execl(program, program, NULL);
  } else if (!strcmp(verb, "flood")) {  // getppid from one more thread, until "calm"
    flooding = 1;
    pthread_create(&flooders[flooder_count++], NULL, flood, NULL);
  } else if (!strcmp(verb, "calm")) {  // answers with the number of calls
    long total = 0;
    flooding = 0;
    while (flooder_count > 0) {
      void *count;
      pthread_join(flooders[--flooder_count], &count);
      total += (long)count;
    }
    dprintf(1, "%ld", total);
  } else {
    exit(2);
  }
}

int main(int argc, char **argv) {
  program = argv[0];
  for (int i = 1; i < argc; i++) obey(argv[i]);
  if (argc > 1) return 0;
  pthread_t thread;
  pthread_create(&thread, NULL, old_thread, NULL);
  char *line = NULL;
  size_t size = 0;
  do dprintf(1, "\n");
  while (getline(&line, &size, stdin) > 0 && (obey(line), 1));
  return 0;
}
