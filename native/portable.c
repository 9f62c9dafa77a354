/*
 * The native calls that hitctl needs on NetBSD, where koffi does not run. See src/sys/portable.ts.
 * Each takes a descriptor, a number and a buffer, ignores those it has no use for, and returns minus errno on failure.
 */
#define _GNU_SOURCE
#define _NETBSD_SOURCE

#include <sys/types.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>

#if defined(__x86_64__) || defined(__i386__)
#include <cpuid.h>
#endif

#include <node_api.h>

struct arguments {
	int fd;
	uint32_t number;
	void *buffer;
	size_t length;
};

typedef int (*operation)(const struct arguments *);

static int fail(int error)
{
	errno = error;
	return -1;
}

static int give(const struct arguments *to, const void *value, size_t length)
{
	if (to->length < length)
		return fail(EINVAL);
	memcpy(to->buffer, value, length);
	return 0;
}

static int call_ioctl(const struct arguments *a)
{
	return ioctl(a->fd, (unsigned long)a->number, a->buffer);
}

static int call_lock(const struct arguments *a)
{
	return flock(a->fd, a->number ? LOCK_EX : LOCK_EX | LOCK_NB);
}

/* Both systems answer with a pid, a uid and a gid of 32 bits each. */
static int call_peer(const struct arguments *a)
{
#ifdef __NetBSD__
	struct unpcbid peer;
	const int level = 0, option = LOCAL_PEEREID;
#else
	struct ucred peer;
	const int level = SOL_SOCKET, option = SO_PEERCRED;
#endif
	socklen_t length = sizeof peer;

	if (getsockopt(a->fd, level, option, &peer, &length) < 0)
		return -1;
	return give(a, &peer, sizeof peer);
}

static int call_cpuid(const struct arguments *a)
{
#if defined(__x86_64__) || defined(__i386__)
	unsigned int r[4];

	if (__get_cpuid(a->number, &r[0], &r[1], &r[2], &r[3]))
		return give(a, r, sizeof r);
#endif
	(void)a;
	return fail(ENOSYS);
}

static const struct exported {
	const char *name;
	operation run;
} exported[] = { { "ioctl", call_ioctl }, { "lock", call_lock }, { "peer", call_peer }, { "cpuid", call_cpuid } };

/* The buffer may be a BigInt, for an ioctl that takes a value in place of a pointer. */
static bool get_buffer(napi_env env, napi_value value, struct arguments *a)
{
	uint64_t word;
	bool lossless;

	if (napi_get_value_bigint_uint64(env, value, &word, &lossless) != napi_ok)
		return napi_get_buffer_info(env, value, &a->buffer, &a->length) == napi_ok;
	a->buffer = (void *)(uintptr_t)word;
	return true;
}

static napi_value dispatch(napi_env env, napi_callback_info info)
{
	napi_value values[3], answer = NULL;
	size_t count = 3;
	struct arguments a = { 0 };
	void *function;
	int result;

	if (napi_get_cb_info(env, info, &count, values, NULL, &function) != napi_ok ||
	    napi_get_value_int32(env, values[0], &a.fd) != napi_ok ||
	    napi_get_value_uint32(env, values[1], &a.number) != napi_ok || !get_buffer(env, values[2], &a)) {
		napi_throw_type_error(env, NULL, "expected a descriptor, a number and a buffer");
		return NULL;
	}
	do
		result = ((const struct exported *)function)->run(&a);
	while (result < 0 && errno == EINTR);
	napi_create_int32(env, result < 0 ? -errno : result, &answer);
	return answer;
}

NAPI_MODULE_INIT()
{
	for (size_t i = 0; i < sizeof exported / sizeof *exported; i++) {
		napi_value function;

		if (napi_create_function(env, exported[i].name, NAPI_AUTO_LENGTH, dispatch, (void *)&exported[i],
					 &function) != napi_ok ||
		    napi_set_named_property(env, exports, exported[i].name, function) != napi_ok)
			return NULL;
	}
	return exports;
}
