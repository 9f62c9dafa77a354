// A library to preload, under which uname gives the kernel's release as KERNEL_RELEASE.
// cc: -shared -fPIC
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int uname(struct utsname *names) {
  int result = syscall(SYS_uname, names);
  const char *release = getenv("KERNEL_RELEASE");
  if (result == 0 && release) snprintf(names->release, sizeof names->release, "%s", release);
  return result;
}
