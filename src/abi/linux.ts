/** Constants and structs of Linux's general system calls. They are the same on x86-64 and arm64. */
import { bytes, i16, i32, struct, u16, u32, u64 } from "./layout.ts";

export const O_NONBLOCK = 0o4000;
export const O_CLOEXEC = 0o2000000;

export const F_SETFD = 2;
export const F_GETFL = 3;
export const F_SETFL = 4;
export const F_SETPIPE_SZ = 1031;
export const F_GETPIPE_SZ = 1032;
export const FD_CLOEXEC = 1;

/** A write to a pipe of at most this many bytes is never interleaved with another. */
export const PIPE_BUF = 4096;

export const POLLIN = 1;
export const POLLPRI = 2;
export const POLLOUT = 4;
export const pollfd = struct({ fd: i32, events: i16, revents: i16 });

export const PROT_READ = 1;
export const PROT_WRITE = 2;
export const PROT_EXEC = 4;
export const MAP_SHARED = 1;
export const MAP_PRIVATE = 2;
export const MAP_ANONYMOUS = 0x20;
export const MAP_FIXED_NOREPLACE = 0x100000;

export const CLONE_NEWTIME = 0x80;
export const CLONE_VM = 0x100;
export const CLONE_VFORK = 0x4000;
export const CLONE_THREAD = 0x10000;

export const RLIMIT_NOFILE = 7;
export const rlimit = struct({ rlim_cur: u64, rlim_max: u64 });

export const SIG_SETMASK = 2;
export const CLOCK_MONOTONIC = 1;

export const AT_FDCWD = -100;

export const AF_UNIX = 1;
export const AF_INET = 2;
export const AF_INET6 = 10;
/** The families whose addresses are shown by this name alone. Any other is `AF_` and its number. */
export const namedFamilies = { AF_UNSPEC: 0, AF_NETLINK: 16, AF_PACKET: 17 };
/** The members up to the address. Ports and addresses are in network order. */
export const sockaddrIn = struct({ family: u16, port: u16, address: bytes(4) });
export const sockaddrIn6 = struct({ family: u16, port: u16, flow: u32, address: bytes(16) });
export const UNIX_PATH_MAX = 108;
export const SOCKADDR_STORAGE_SIZE = 128;

export const SOL_SOCKET = 1;
export const SCM_RIGHTS = 1;
export const iovec = struct({ iov_base: u64, iov_len: u64 });
export const msghdr = struct({
  msg_name: u64,
  msg_namelen: u32,
  msg_iov: u64,
  msg_iovlen: u64,
  msg_control: u64,
  msg_controllen: u64,
  msg_flags: i32,
});
/** The members that every control message starts with. */
export const cmsghdr = { cmsg_len: u64, cmsg_level: i32, cmsg_type: i32 };
export const ucred = { pid: i32, uid: u32, gid: u32 };

export const PIPEFS_MAGIC = 0x50495045;
export const SOCKFS_MAGIC = 0x534f434b;
export const NSFS_MAGIC = 0x6e736673;
export const PID_FS_MAGIC = 0x50494446;
export const OVERLAYFS_SUPER_MAGIC = 0x794c7630;

/** What /proc and perf events call the mapping of the kernel's own library. */
export const VDSO = "[vdso]";
