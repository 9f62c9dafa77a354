// Makes calls whose paths, peers, addresses and arguments are known. The first argument names a scene, which plays in the
// working directory. `show` passes a descriptor to fgetxattr, with a label as the name.
// cc: -static
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sched.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096
#define MUST(call) must((long)(call), #call)

static char **arguments;
static char self[PAGE];

static long must(long result, const char *what) {
  if (result == -1) perror(what), exit(2);
  return result;
}

static void show(const char *label, int fd) { syscall(SYS_fgetxattr, fd, strdupa(label), 0, 0); }

static int create(const char *path) { return MUST(open(path, O_CREAT | O_RDWR, 0644)); }

static char *repeated(char letter, int count) { return memset(calloc(count + 1, 1), letter, count); }

static void descend(const char *name, int levels) {
  while (levels--) mkdir(name, 0755), MUST(chdir(name));
}

// A copy of the bytes on a page that is not in memory until someone reads it.
static void *untouched(const void *bytes, size_t size) {
  int fd = MUST(memfd_create("untouched", 0));
  MUST(pwrite(fd, bytes, size, 0));
  void *page = (void *)MUST(mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0));
  close(fd);
  return page;
}

static char *untouched_string(const char *text) { return untouched(text, strlen(text) + 1); }

// A copy of the bytes that ends where the mapping does.
static void *at_edge(const void *bytes, size_t size) {
  char *pages = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + PAGE, PAGE, PROT_NONE);
  return memcpy(pages + PAGE - size, bytes, size);
}

static void files(void) {
  int ends[2], home = open(".", O_PATH);
  show("plain", create("plain"));
  show("odd", create("a\\b \xff"));
  show("directory", home);
  show("cwd", AT_FDCWD);
  show("root", open("/", O_RDONLY));
  show("device", open("/dev/null", O_RDONLY));
  show("proc", open("/proc/version", O_RDONLY));
  int gone = create("gone"), moved = create("before");
  unlink("gone"), rename("before", "after");
  show("deleted", gone);
  show("renamed", moved);
  mkfifo("fifo", 0644);
  show("fifo", open("fifo", O_RDWR));
  show("pipe", (MUST(pipe(ends)), ends[0]));
  show("socket", socket(AF_UNIX, SOCK_STREAM, 0));
  show("eventfd", eventfd(0, 0));
  show("epoll", epoll_create1(0));
  show("inotify", inotify_init());
  show("memfd", memfd_create("cache", 0));
  show("pidfd", syscall(SYS_pidfd_open, getpid(), 0));
  show("namespace", open("/proc/self/ns/net", O_RDONLY));
  show("high", dup2(moved, 900));
  show("closed", (close(moved), moved));
  show("negative", open("missing", O_RDONLY));
  show("beyond", 1 << 20);

  int room = 255 - strlen(getcwd(0, 0)) - 1;
  int fits = create(repeated('f', room));
  show("fits", fits);
  show("over", create(repeated('o', room + 1)));
  unlink(repeated('f', room));
  show("over by its mark", fits);
  descend("d", 100);
  show("deep", AT_FDCWD);
  descend("d", 900);
  show("deeper", AT_FDCWD);
  descend("d", 1500);
  show("too deep", AT_FDCWD);
  for (int level = 0; level < 2500; level++) MUST(chdir("..")), rmdir("d");
  for (char letter = 'a'; letter < 'm'; letter++) descend(repeated(letter, letter % 2 ? 100 : 255), 1);
  show("long", create("leaf"));
}

static void mounts(void) {
  MUST(unshare(CLONE_NEWNS));
  MUST(mount(0, "/", 0, MS_REC | MS_PRIVATE, 0));
  int outside = create("outside");
  mkdir("jail", 0755), mkdir("bound", 0755);
  MUST(mount("none", "jail", "tmpfs", 0, 0));
  MUST(mount("none", "jail", "tmpfs", 0, 0));
  mkdir("jail/inner", 0755);
  MUST(mount("none", "jail/inner", "tmpfs", 0, 0));
  mkdir("jail/inner/sub", 0755);
  int file = create("jail/inner/sub/file");
  show("mounted", file);
  MUST(mount("jail/inner/sub", "bound", 0, MS_BIND, 0));
  show("bound", create("bound/file"));
  MUST(chroot("jail")), MUST(chdir("/"));
  show("jailed", file);
  show("jail", AT_FDCWD);
  show("outside", outside);
}

static struct sockaddr_un unix_address(const char *path, size_t size) {
  struct sockaddr_un address = {AF_UNIX};
  memcpy(address.sun_path, path, size);
  return address;
}

static int listening(int family, void *address, socklen_t size) {
  int fd = MUST(socket(family, SOCK_STREAM, 0));
  MUST(bind(fd, address, size)), MUST(listen(fd, 4));
  if (family != AF_UNIX) getsockname(fd, address, &size);
  return fd;
}

static int connected(int family, int type, void *address, socklen_t size) {
  int fd = MUST(socket(family, type, 0));
  MUST(connect(fd, address, size));
  return fd;
}

// Prints the ports of the IPv4 server, its client, and the IPv6 server.
static void peers(void) {
  struct sockaddr_in v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}, from;
  struct sockaddr_in6 v6 = {AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  socklen_t size = sizeof from;
  int server = listening(AF_INET, &v4, sizeof v4), client = connected(AF_INET, SOCK_STREAM, &v4, sizeof v4);
  int accepted = MUST(accept4(server, (void *)&from, &size, 0));
  show("client", client);
  show("accepted", accepted);
  show("listening", server);
  show("unconnected", socket(AF_INET, SOCK_STREAM, 0));
  show("udp", connected(AF_INET, SOCK_DGRAM, &v4, sizeof v4));
  listening(AF_INET6, &v6, sizeof v6);
  show("ipv6", connected(AF_INET6, SOCK_STREAM, &v6, sizeof v6));
  struct sockaddr_in6 mapped = {AF_INET6, v4.sin_port};
  inet_pton(AF_INET6, "::ffff:127.0.0.1", &mapped.sin6_addr);
  show("mapped", connected(AF_INET6, SOCK_STREAM, &mapped, sizeof mapped));

  char name[32] = "";
  size_t abstract_size = 1 + sprintf(name + 1, "values-%d", ntohs(v4.sin_port));
  struct sockaddr_un named = unix_address("sock", 4), abstract = unix_address(name, abstract_size);
  struct sockaddr_un full = unix_address(repeated('u', 108), 108), stale = named;
  server = listening(AF_UNIX, &named, sizeof named);
  show("unix", connected(AF_UNIX, SOCK_STREAM, &named, sizeof named));
  size = sizeof stale;
  show("unnamed", accept4(server, (void *)&stale, &size, 0));
  accept4(-1, (void *)&named, (size = sizeof named, &size), 0);
  listening(AF_UNIX, &abstract, 2 + abstract_size);
  show("abstract", connected(AF_UNIX, SOCK_STREAM, &abstract, 2 + abstract_size));
  listening(AF_UNIX, &full, sizeof full);
  show("full", connected(AF_UNIX, SOCK_STREAM, &full, sizeof full));
  show("unix unconnected", socket(AF_UNIX, SOCK_DGRAM, 0));
  show("netlink", socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
  show("file", create("file"));
  show("socket's file", open("sock", O_PATH));
  show("closed", 99);
  fprintf(stderr, "%d %d %d\n", ntohs(v4.sin_port), ntohs(from.sin_port), ntohs(v6.sin6_port));
}

__attribute__((noipa)) void take(long number, const void *pointer) { asm volatile("" ::"r"(number), "r"(pointer) : "memory"); }

// Each argument is bytes in hex, and after a colon the length to give. The descriptor is none, so nothing is sent.
static void buffers(void) {
  for (int i = 2; arguments[i]; i++) {
    unsigned char bytes[PAGE];
    size_t size = strcspn(arguments[i], ":") / 2;
    for (size_t at = 0; at < size; at++) sscanf(arguments[i] + 2 * at, "%2hhx", &bytes[at]);
    void *copy = at_edge(bytes, size);
    syscall(SYS_connect, -i, copy, atoi(arguments[i] + 2 * size + 1));
    take(-i, copy);
  }
}

static void deferred(void) {
  struct sockaddr_un address = unix_address("sock", 4);
  listening(AF_UNIX, &address, sizeof address);
  MUST(connect(socket(AF_UNIX, SOCK_STREAM, 0), untouched(&address, sizeof address), sizeof address));
  int file = create("file");
  MUST(write(file, untouched_string("written, and more"), 7));
  MUST(pread(file, untouched_string("before"), 7, 0));
  descend("old", 1);
  char *from = getcwd(0, 0);
  MUST(syscall(SYS_renameat2, AT_FDCWD, from, AT_FDCWD, untouched_string("../new"), 0));
  struct timespec pause = {0, 1234};
  syscall(SYS_nanosleep, untouched(&pause, sizeof pause), 0);
  MUST(syscall(SYS_prlimit64, 0, 4, untouched((long[]){0, 0}, 16), untouched((long[]){7, 7}, 16)));
}

static void closes(void) {
  struct sockaddr_un address = unix_address("sock", 4);
  listening(AF_UNIX, &address, sizeof address);
  int file = create("file");
  MUST(pread(file, 0, 0, 0));
  close(file), close(file), close(connected(AF_UNIX, SOCK_STREAM, &address, sizeof address));
}

#define IN_CHILD(...) (fork() ? wait(0) : (__VA_ARGS__, _exit(0), 0))
#define VECTOR(...) ((char *[]){__VA_ARGS__, 0})

static void exec_32(char *path, char *first, char *second) {
#ifdef __x86_64__
  unsigned *low = mmap(0, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
  low[0] = (long)strcpy((char *)low + 64, first), low[1] = (long)strcpy((char *)low + 128, second);
  long number = 11;
  asm volatile("int $0x80" : "+a"(number) : "b"(strcpy((char *)low + 256, path)), "c"(low), "d"(0) : "memory");
#endif
}

static void execs(void) {
  char script[PAGE + 16];
  int fd = MUST(open("script", O_CREAT | O_WRONLY, 0755)), home = open(".", O_PATH), program = open(self, O_RDONLY);
  MUST(write(fd, script, sprintf(script, "#!%s none\n", self))), close(fd);
  MUST(symlink(self, "link"));
  char *none = strdup("none"), *link = strdup("link"), *name = strdup("name");
  IN_CHILD(execv(link, VECTOR(name, none, strdup(""), strdup("a b"))));
  IN_CHILD(execv(strdup("missing"), VECTOR(name, strdup("failed"))));
  IN_CHILD(execv(link, VECTOR(name, none, repeated('x', 245))));
  IN_CHILD(execv(link, VECTOR(name, none, repeated('y', 246))));
  IN_CHILD(execv(untouched_string("./link"), VECTOR(untouched_string("late"), none)));
  IN_CHILD(execv(untouched_string("./script"), VECTOR(name, strdup("scripted"))));
  IN_CHILD(execv(strdup("script"), VECTOR(untouched_string("lost"), strdup("late script"))));
  IN_CHILD(syscall(SYS_execveat, home, untouched_string("link"), VECTOR(name, none, strdup("at")), 0, 0));
  IN_CHILD(syscall(SYS_execveat, program, untouched_string(""), VECTOR(name, none, strdup("fd")), 0, AT_EMPTY_PATH));
  IN_CHILD(exec_32(link, strdup("compat"), none));
}

// Sets a title as nginx and PostgreSQL do.
static void titles(void) {
  char *start = arguments[0], *end = arguments[2] + strlen(arguments[2]) + 1;
  show("as started", -1);
  strcpy(memset(start, 0, end - start), "server: idle");
  show("short", -1);
  if (end - start > 200) return;
  strcpy(start, repeated('t', end - start + 3));
  show("long", -1);
}

static void cgroups(void) {
  for (int i = 2; arguments[i]; i++) {
    MUST(chdir(arguments[i])), MUST(write(MUST(open("cgroup.procs", O_WRONLY)), "0", 1));
    show((char[]){'0' + i - 2, 0}, -1);
  }
}

int main(int count, char **vector) {
  static const struct {
    const char *name;
    void (*play)(void);
  } scenes[] = {{"files", files}, {"mounts", mounts}, {"peers", peers},   {"buffers", buffers},
                {"execs", execs}, {"titles", titles}, {"cgroups", cgroups}, {"deferred", deferred},
                {"closes", closes}};
  arguments = vector;
  MUST(readlink("/proc/self/exe", self, sizeof self - 1));
  for (size_t i = 0; count > 1 && i < sizeof scenes / sizeof *scenes; i++)
    if (strcmp(vector[1], scenes[i].name) == 0) scenes[i].play();
  return 0;
}
