/*
 * A STAND-IN for NetBSD's /dev/tprof and /dev/ksyms, written from a description of ABI version 5. It is not NetBSD's
 * driver, and its samples are made up. Preloaded into hitctl, it answers open, access, ioctl and read.
 *
 * STANDIN_DIR       a directory: "device" is locked while it is open, "log" gets a line for each request, and "ksyms" is
 *                   what /dev/ksyms reads as. While a file "stall" exists, reads get nothing, so buffers are dropped.
 * STANDIN_VERSION, STANDIN_IDENT, STANDIN_COUNTERS    what it reports: 5, 1 (Intel) and 4. -1 counters: no back end.
 * STANDIN_SAMPLES   how many samples each counter takes on each CPU in one tick: 400.
 * STANDIN_READ_MAX  the most bytes that one read gives.
 * STANDIN_OPEN_ERRNO, STANDIN_START_ERRNO             make that call fail.
 * STANDIN_INTERRUPT  if set, a read that has to wait soon fails with EINTR, as at a signal, and is logged.
 * STANDIN_EVENTS    how many events each counter meets on each CPU in one tick. Its samples and total then follow from its
 *                   period, on a 2 GHz processor with its ident's counters: 48 bits on x86, and 32 on Arm.
 *
 * A counter's samples cycle through four: three in the kernel at HOT_PC and one at COLD_PC. If it includes user mode,
 * that last one is at USER_PC, in the process STANDIN_PID, instead. Without STANDIN_EVENTS, each sample
 * adds 1000 to the counter's total.
 */
// cc: -shared -fPIC -Wall -Werror
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { CPUS = 2, MAX_COUNTERS = 32, BUFFER_SAMPLES = 10000, QUEUE_BUFFERS = 3 * CPUS, TICK_MS = 120 };
enum { KERN = 1, USER = 2, PROFILE = 4, IDENT_INTEL = 1, IDENT_ARMV8 = 3 };
enum { SCALE = 1, TRIGGERCOUNT = 2, DEFAULT_PERIOD = 2000000000 / 10000 };

#define HOT_PC 0xffffffff80201004
#define COLD_PC 0xffffffff80202008
#define USER_PC 0x401000

struct info { uint32_t version, ident; };
struct statistics { uint64_t sample, overflow, buf, emptybuf, dropbuf, dropbuf_sample; };
struct param { uint32_t counter, unused; uint64_t event, unit, flags, value, value2; };
struct counts { uint32_t cpu, ncounters, runningmask, unused; uint64_t count[MAX_COUNTERS]; };
struct sample { uint32_t pid, lwpid, cpuid, flags; uint64_t pc; };
struct buffer { size_t bytes, read; struct sample samples[BUFFER_SAMPLES]; };

#define REQUEST(direction, number, type) (direction | (unsigned long)sizeof(type) << 16 | 'T' << 8 | number)
#define GETINFO REQUEST(0x40000000ul, 1, struct info)
#define START REQUEST(0x80000000ul, 2, uint32_t)
#define STOP REQUEST(0x80000000ul, 3, uint32_t)
#define GETSTAT REQUEST(0x40000000ul, 4, struct statistics)
#define GETNCOUNTERS REQUEST(0x40000000ul, 5, uint32_t)
#define CONFIGURE_EVENT REQUEST(0x80000000ul, 6, struct param)
#define GETCOUNTS REQUEST(0xc0000000ul, 7, struct counts)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stat device_file;

/* Closing the device forgets all of this; here the next open does. */
static struct {
	uint32_t configured, running;
	uint64_t flags[MAX_COUNTERS], totals[CPUS][MAX_COUNTERS];
	uint64_t period[MAX_COUNTERS], since_sample[CPUS][MAX_COUNTERS];
	int interrupted;
	struct statistics statistics;
	struct buffer *queue[QUEUE_BUFFERS];
	int queued;
	long next_tick;
} state;

static long setting(const char *name, long fallback)
{
	return getenv(name) ? atol(getenv(name)) : fallback;
}

static const char *in_directory(char *path, const char *name)
{
	snprintf(path, PATH_MAX, "%s/%s", getenv("STANDIN_DIR"), name);
	return path;
}

static int fail(int error)
{
	errno = error;
	return -1;
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void log_line(const char *format, ...)
{
	char path[PATH_MAX];
	FILE *log = fopen(in_directory(path, "log"), "ae");
	va_list values;

	va_start(values, format);
	vfprintf(log, format, values);
	va_end(values);
	fclose(log);
}

static struct sample make_sample(int cpu, int counter, int nth)
{
	uint64_t flags = state.flags[counter];

	if (!(flags & KERN) || (nth % 4 == 3 && (flags & USER)))
		return (struct sample){ setting("STANDIN_PID", 77), 1, cpu, counter << 24, USER_PC };
	return (struct sample){ 0, 5, cpu, counter << 24 | 1, nth % 4 == 3 ? COLD_PC : HOT_PC };
}

static uint64_t counter_mask(void)
{
	return (1ul << (setting("STANDIN_IDENT", 1) >= IDENT_ARMV8 ? 32 : 48)) - 1;
}

/* The driver caps a period that it is given, but not one that it works out. */
static uint64_t period_of(const struct param *param)
{
	if (param->flags >> 60 == TRIGGERCOUNT)
		return param->value2 > counter_mask() ? counter_mask() : param->value2 ?: 1;
	if (param->flags >> 60 == SCALE && param->value2)
		return (uint64_t)((unsigned __int128)DEFAULT_PERIOD * param->value2 >> 32) ?: 1;
	return DEFAULT_PERIOD;
}

/* A counter starts at minus its period, cut to its width. Intel's register takes 32 bits and extends their sign. */
static uint64_t events_to_overflow(uint64_t period)
{
	uint64_t start = setting("STANDIN_IDENT", 1) == IDENT_INTEL ? (uint64_t)(int32_t)-period : -period;

	return counter_mask() - (start & counter_mask()) + 1;
}

/* Returns the number of overflows. Each adds the whole period to the total, whatever the counter held. */
static int meet_events(int cpu, int counter, uint64_t events)
{
	uint64_t *since = &state.since_sample[cpu][counter], step = events_to_overflow(state.period[counter]);
	uint64_t overflows = (*since + events) / step, rest = (*since + events) % step;

	state.totals[cpu][counter] += overflows * state.period[counter] + rest - *since;
	*since = rest;
	return overflows;
}

static void hand_over(int cpu, int samples_each)
{
	struct buffer *buffer = calloc(1, sizeof *buffer);
	uint64_t kept = 0, overflow = 0;

	for (int counter = 0; counter < MAX_COUNTERS; counter++) {
		if (!(state.running >> counter & 1))
			continue;
		int samples = samples_each;

		if (setting("STANDIN_EVENTS", 0))
			samples = meet_events(cpu, counter, setting("STANDIN_EVENTS", 0));
		else
			state.totals[cpu][counter] += 1000 * samples;
		for (int nth = 0; nth < samples && (state.flags[counter] & PROFILE); nth++) {
			if (kept < BUFFER_SAMPLES)
				buffer->samples[kept++] = make_sample(cpu, counter, nth);
			else
				overflow++;
		}
	}
	if (kept == 0) {
		state.statistics.emptybuf++;
	} else if (state.queued == QUEUE_BUFFERS) {
		state.statistics.dropbuf++;
		state.statistics.dropbuf_sample += kept;
	} else {
		state.statistics.sample += kept;
		state.statistics.overflow += overflow;
		state.statistics.buf++;
		buffer->bytes = kept * sizeof(struct sample);
		state.queue[state.queued++] = buffer;
		return;
	}
	free(buffer);
}

static void tick(int samples_each)
{
	for (int cpu = 0; cpu < CPUS; cpu++)
		hand_over(cpu, samples_each);
	state.next_tick = now_ms() + TICK_MS;
}

/* Time passes only between calls, and by one tick at most: a busy test machine must not cause drops. */
static void catch_up(void)
{
	if (state.running && now_ms() >= state.next_tick)
		tick(setting("STANDIN_SAMPLES", 400));
}

static int answer(unsigned long request, void *argument)
{
	int counters = setting("STANDIN_COUNTERS", 4), ident = setting("STANDIN_IDENT", 1);
	struct param *param = argument;
	struct counts *counts = argument;
	uint32_t *word = argument;

	switch (request) {
	case GETINFO:
		log_line("GETINFO\n");
		*(struct info *)argument = (struct info){ setting("STANDIN_VERSION", 5), ident };
		return 0;
	case GETNCOUNTERS:
		log_line("GETNCOUNTERS\n");
		*word = counters;
		return counters < 0 ? fail(ENOENT) : 0;
	case CONFIGURE_EVENT:
		log_line("CONFIGURE_EVENT counter=%u event=%#lx unit=%#lx flags=%#lx value=%lu value2=%lu\n",
			 param->counter, param->event, param->unit, param->flags, param->value, param->value2);
		if (!(param->flags & (KERN | USER)) || param->counter >= (uint32_t)counters)
			return fail(EINVAL);
		/* This processor lacks the events above 0x24. */
		if (ident == IDENT_ARMV8 && param->event > 0x24)
			return fail(EINVAL);
		state.configured |= 1u << param->counter;
		state.flags[param->counter] = param->flags;
		state.period[param->counter] = period_of(param);
		for (int cpu = 0; cpu < CPUS; cpu++)
			state.totals[cpu][param->counter] = param->value;
		return 0;
	case START:
		log_line("START %#x\n", *word);
		if (setting("STANDIN_START_ERRNO", 0))
			return fail(setting("STANDIN_START_ERRNO", 0));
		if (!state.running && (*word & state.configured))
			tick(0);
		state.running |= *word & state.configured;
		return 0;
	case STOP:
		log_line("STOP %#x\n", *word);
		if (state.running && !(state.running & ~*word))
			tick(setting("STANDIN_SAMPLES", 400));
		state.running &= ~*word;
		return 0;
	case GETSTAT:
		*(struct statistics *)argument = state.statistics;
		return 0;
	case GETCOUNTS:
		if (counts->cpu >= CPUS)
			return fail(ESRCH);
		counts->ncounters = counters;
		counts->runningmask = state.running;
		memcpy(counts->count, state.totals[counts->cpu], counters * sizeof(uint64_t));
		return 0;
	default:
		log_line("UNKNOWN %#lx\n", request);
		return fail(EINVAL);
	}
}

/* Negative while the reader must wait. */
static ssize_t dequeue(char *to, size_t length)
{
	char path[PATH_MAX];
	size_t done = 0, most = setting("STANDIN_READ_MAX", INT_MAX);

	if (state.running && access(in_directory(path, "stall"), F_OK) == 0)
		return -1;
	if (length > most)
		length = most;
	while (state.queued > 0 && done < length) {
		struct buffer *first = state.queue[0];
		size_t part = first->bytes - first->read < length - done ? first->bytes - first->read : length - done;

		memcpy(to + done, (char *)first->samples + first->read, part);
		done += part;
		if ((first->read += part) < first->bytes)
			break;
		free(first);
		memmove(state.queue, state.queue + 1, --state.queued * sizeof *state.queue);
	}
	return done == 0 && state.running ? -1 : (ssize_t)done;
}

static int is_device(int fd)
{
	struct stat file;

	return device_file.st_ino && fstat(fd, &file) == 0 && file.st_ino == device_file.st_ino &&
	       file.st_dev == device_file.st_dev;
}

static int open_device(void)
{
	char path[PATH_MAX];
	int fd;

	if (setting("STANDIN_OPEN_ERRNO", 0))
		return fail(setting("STANDIN_OPEN_ERRNO", 0));
	fd = syscall(SYS_openat, AT_FDCWD, in_directory(path, "device"), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
	if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		close(fd);
		return fail(EBUSY);
	}
	fstat(fd, &device_file);
	memset(&state, 0, sizeof state);
	return fd;
}

int open64(const char *name, int flags, ...)
{
	char path[PATH_MAX];
	va_list rest;
	int mode;

	va_start(rest, flags);
	mode = va_arg(rest, int);
	va_end(rest);
	if (strcmp(name, "/dev/tprof") == 0)
		return open_device();
	return syscall(SYS_openat, AT_FDCWD, strcmp(name, "/dev/ksyms") ? name : in_directory(path, "ksyms"), flags, mode);
}

int open(const char *name, int flags, ...) __attribute__((alias("open64")));

int access(const char *name, int mode)
{
	return strcmp(name, "/dev/tprof") ? syscall(SYS_faccessat, AT_FDCWD, name, mode) : 0;
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list rest;
	void *argument;
	int result;

	va_start(rest, request);
	argument = va_arg(rest, void *);
	va_end(rest);
	if (!is_device(fd))
		return syscall(SYS_ioctl, fd, request, argument);
	pthread_mutex_lock(&lock);
	catch_up();
	result = answer(request, argument);
	pthread_mutex_unlock(&lock);
	return result;
}

ssize_t read(int fd, void *to, size_t length)
{
	if (!is_device(fd))
		return syscall(SYS_read, fd, to, length);
	for (;; usleep(5000)) {
		ssize_t result;
		int interrupted;

		pthread_mutex_lock(&lock);
		catch_up();
		result = dequeue(to, length);
		interrupted = result < 0 && setting("STANDIN_INTERRUPT", 0) && (state.interrupted ^= 1);
		if (interrupted)
			log_line("EINTR\n");
		pthread_mutex_unlock(&lock);
		if (interrupted)
			return fail(EINTR);
		if (result >= 0)
			return result;
	}
}
