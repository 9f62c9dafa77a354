/** Which pointer arguments of Linux's system calls lead only to memory that the call leaves as it is. */

/** Every pointer of these calls. */
const readingCalls = new Set(
  `add_key bind capset clock_settime clone3 connect epoll_ctl execve execveat fsconfig fsetxattr futimesat init_module
  landlock_add_rule landlock_create_ruleset lsetxattr mbind mount mount_setattr mq_notify mq_open mq_timedsend msgsnd
  open_by_handle_at openat2 pidfd_send_signal pwrite64 pwritev pwritev2 rt_sigqueueinfo rt_sigsuspend rt_tgsigqueueinfo
  sched_setaffinity sched_setparam sched_setscheduler semop semtimedop sendmsg sendto set_mempolicy setdomainname
  setgroups sethostname setrlimit setsockopt settimeofday setxattr signalfd signalfd4 utime utimensat utimes write
  writev`.split(/\s+/),
);

/** The arguments of these names, in calls that write through another. */
const inputNames = new Set(["act", "new_rlim", "new_setting", "nset", "rqtp", "sigmask", "uss", "utime", "utmr"]);

export const isInputPointer = (call: string, argument: string): boolean =>
  readingCalls.has(call) || inputNames.has(argument);
