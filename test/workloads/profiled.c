/*
 * Known work for the profiler. It takes pairs of a verb and a number from its arguments. With none it takes them from
 * stdin, starts a second thread first, and answers each with "ok".
 */
// cc: -fno-omit-frame-pointer -fno-inline -fno-optimize-sibling-calls -O0 -Wl,-z,now
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Aligned alike, so that both loops run at one speed. */
#define SPINNER(name) \
	__attribute__((aligned(256))) void name(long turns) \
	{ \
		for (register long i = 0; i < turns; i++) \
			__asm__ volatile(""); \
	}

SPINNER(three_parts)
SPINNER(one_part)

static long cpu_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The rounds vary in length, or the sampling period could fall in step with them. */
void spin(long milliseconds)
{
	for (long end = cpu_milliseconds() + milliseconds; cpu_milliseconds() < end;) {
		long turns = 200000 + rand() % 200000;

		three_parts(3 * turns);
		one_part(turns);
	}
}

/* One page fault for each page. */
void *touch_pages(void *count)
{
	size_t page = getpagesize(), size = (size_t)count * page + 1;
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise(memory, size, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < (size_t)count; i++)
		memory[i * page] = 1;
	munmap(memory, size);
	return NULL;
}

static sem_t asked, answered;
static long asked_pages;

static void *old_thread(void *unused)
{
	for (;;) {
		sem_wait(&asked);
		touch_pages((void *)asked_pages);
		sem_post(&answered);
	}
	return unused;
}

static void obey(const char *verb, long number)
{
	pthread_t thread;
	cpu_set_t cpus;

	if (!strcmp(verb, "spin")) {
		spin(number);
	} else if (!strcmp(verb, "touch")) {
		touch_pages((void *)number);
	} else if (!strcmp(verb, "thread")) {
		pthread_create(&thread, NULL, touch_pages, (void *)number);
		pthread_join(thread, NULL);
	} else if (!strcmp(verb, "old-thread")) {
		asked_pages = number;
		sem_post(&asked);
		sem_wait(&answered);
	} else if (!strcmp(verb, "child")) {
		if (fork() == 0) {
			touch_pages((void *)number);
			_exit(0);
		}
		wait(NULL);
	} else if (!strcmp(verb, "exec")) {
		char pages[24];

		sprintf(pages, "%ld", number);
		execl("/proc/self/exe", "profiled", "touch", pages, NULL);
	} else if (!strcmp(verb, "nap")) {
		while (number-- > 0)
			usleep(200);
	} else if (!strcmp(verb, "cpu")) {
		CPU_ZERO(&cpus);
		CPU_SET(number, &cpus);
		sched_setaffinity(0, sizeof cpus, &cpus);
	} else {
		exit(number);
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;
	char verb[16];
	long number;

	for (int i = 1; i + 1 < argc; i += 2)
		obey(argv[i], atol(argv[i + 1]));
	if (argc > 1)
		return 0;
	/* Locked pages cannot fault, so that later faults are those asked for. */
	mlockall(MCL_CURRENT);
	pthread_create(&thread, NULL, old_thread, NULL);
	while (scanf("%15s %ld", verb, &number) == 2) {
		obey(verb, number);
		puts("ok");
		fflush(stdout);
	}
	return 0;
}
