/** Groups of system calls, such as `@io`, which stand wherever a glob of events does. A call may be in several. */
import { syscallEntries } from "../abi/syscalls.ts";
import { HitctlError } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { anyGlobMatcher } from "./glob.ts";

const definitions = {
  "@io": {
    meaning: "reading, writing and flushing data",
    globs: `read readv pread64 preadv* write writev pwrite64 pwritev* *lseek sendfile* splice tee vmsplice
      copy_file_range fsync fdatasync sync syncfs *sync_file_range msync ftruncate* fallocate readahead *fadvise64* io_*`,
  },
  "@file": {
    meaning: "opening, inspecting and changing files and directories",
    globs: `open openat openat2 open_by_handle_at name_to_handle_at creat close close_range stat stat64 statx *lstat
      lstat64 *fstat fstat64 newfstatat fstatat64 oldstat *statfs* *access* readlink* getdents* readdir mkdir* rmdir
      mknod* link linkat symlink* unlink* rename* *truncate* *chmod* *chown* *utime* *xattr* file_?etattr *chdir getcwd
      flock fcntl* umask`,
  },
  "@network": {
    meaning: "sockets",
    globs: `socket* bind listen accept* connect shutdown getsockname getpeername ?etsockopt send sendto send*msg recv*`,
  },
  "@memory": {
    meaning: "mapping and protecting memory",
    globs: `brk mmap* munmap mremap *mprotect *madvise mlock* munlock* mincore msync mseal mbind *_mempolicy* m*_pages
      remap_file_pages map_shadow_stack memfd_* pkey_* shm*`,
  },
  "@process": {
    meaning: "starting, ending and waiting for processes and threads",
    globs: `fork vfork clone clone3 execve* exit exit_group wait4 waitid waitpid pidfd_open setsid setpgid unshare setns`,
  },
  "@signal": {
    meaning: "sending, handling and blocking signals",
    globs: `rt_*sig* sig* ?getmask ssetmask kill tkill tgkill pidfd_send_signal pause alarm`,
  },
  "@noisy": {
    meaning: "calls whose number depends on timing",
    globs: `futex* poll ppoll* select _newselect pselect6* epoll_wait* epoll_pwait* epoll_ctl* sched_yield *nanosleep*
      pause restart_syscall *sigreturn rt_sigprocmask rt_sigsuspend rt_sigtimedwait* sigaltstack tgkill getpid gettid
      madvise membarrier clock_gettime* gettimeofday time getrandom`,
  },
};

export type GroupName = keyof typeof definitions;
export const groupNames = Object.keys(definitions) as GroupName[];
export const meaningOf = (group: GroupName): string => definitions[group].meaning;

const members = new Map<string, string[]>();

/** The names of the calls in `group` on any architecture. */
export function membersOf(group: string): string[] {
  if (!Object.hasOwn(definitions, group)) {
    throw new HitctlError("BAD_PROBE", `there is no group ${group}`, {
      hint: `${didYouMean(nearNames(group, groupNames))}the groups are ${groupNames.join(", ")}`,
    });
  }
  if (!members.has(group)) {
    const matches = anyGlobMatcher(definitions[group as GroupName].globs.split(/\s+/));
    const names = syscallEntries().map(([name]) => name);
    members.set(group, names.filter(matches));
  }
  return members.get(group) ?? [];
}

/** The events of `syscall:@GROUP`, of `syscall-exit:@GROUP`, or of both for `@GROUP` alone. Undefined for other text. */
export function eventsOfGroup(text: string): string[] | undefined {
  const [, kind, group] = /^(?:(syscall(?:-exit)?):)?(@[^,]*)$/.exec(text) ?? [];
  if (group === undefined) return undefined;
  return (kind ? [kind] : ["syscall", "syscall-exit"]).flatMap((one) =>
    membersOf(group).map((name) => `${one}:${name}`),
  );
}

export const groupsOf = (event: string): GroupName[] =>
  groupNames.filter((group) => membersOf(group).includes(/^syscall(?:-exit)?:(.*)/.exec(event)?.[1] ?? ""));

/**
 * The plain globs that `glob` stands for, on keys whose parts are `by`. A group may be the part for the event, or stand
 * alone for every key of its events. `spell` gives an event's name as the keys have it.
 */
export function expandGroup(glob: string, by: readonly string[], spell = (event: string): string => event): string[] {
  const at = by.indexOf("event");
  const parts = glob.includes(",") ? glob.split(",") : by.map((name) => (name === "event" ? glob : "*"));
  const events = at < 0 ? undefined : eventsOfGroup(parts[at] ?? "");
  return events?.map((event) => parts.with(at, spell(event)).join(",")) ?? [glob];
}
