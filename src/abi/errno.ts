/** Linux error numbers, the same on x86-64 and arm64, from 1 up. A dash is a number that is not in use. */
const publicNames = `
EPERM ENOENT ESRCH EINTR EIO ENXIO E2BIG ENOEXEC EBADF ECHILD EAGAIN ENOMEM EACCES EFAULT ENOTBLK EBUSY EEXIST EXDEV
ENODEV ENOTDIR EISDIR EINVAL ENFILE EMFILE ENOTTY ETXTBSY EFBIG ENOSPC ESPIPE EROFS EMLINK EPIPE EDOM ERANGE EDEADLK
ENAMETOOLONG ENOLCK ENOSYS ENOTEMPTY ELOOP - ENOMSG EIDRM ECHRNG EL2NSYNC EL3HLT EL3RST ELNRNG EUNATCH ENOCSI EL2HLT
EBADE EBADR EXFULL ENOANO EBADRQC EBADSLT - EBFONT ENOSTR ENODATA ETIME ENOSR ENONET ENOPKG EREMOTE ENOLINK EADV
ESRMNT ECOMM EPROTO EMULTIHOP EDOTDOT EBADMSG EOVERFLOW ENOTUNIQ EBADFD EREMCHG ELIBACC ELIBBAD ELIBSCN ELIBMAX
ELIBEXEC EILSEQ ERESTART ESTRPIPE EUSERS ENOTSOCK EDESTADDRREQ EMSGSIZE EPROTOTYPE ENOPROTOOPT EPROTONOSUPPORT
ESOCKTNOSUPPORT EOPNOTSUPP EPFNOSUPPORT EAFNOSUPPORT EADDRINUSE EADDRNOTAVAIL ENETDOWN ENETUNREACH ENETRESET
ECONNABORTED ECONNRESET ENOBUFS EISCONN ENOTCONN ESHUTDOWN ETOOMANYREFS ETIMEDOUT ECONNREFUSED EHOSTDOWN
EHOSTUNREACH EALREADY EINPROGRESS ESTALE EUCLEAN ENOTNAM ENAVAIL EISNAM EREMOTEIO EDQUOT ENOMEDIUM EMEDIUMTYPE
ECANCELED ENOKEY EKEYEXPIRED EKEYREVOKED EKEYREJECTED EOWNERDEAD ENOTRECOVERABLE ERFKILL EHWPOISON`;

/** Kernel-internal numbers from 512 up. Probes on system call exits see them, and bpf(2) can return ENOTSUPP. */
const internalNames = `
ERESTARTSYS ERESTARTNOINTR ERESTARTNOHAND ENOIOCTLCMD ERESTART_RESTARTBLOCK EPROBE_DEFER EOPENSTALE ENOPARAM -
EBADHANDLE ENOTSYNC EBADCOOKIE ENOTSUPP`;

/** A system call's return value is an error when it lies between minus this and -1. */
export const MAX_ERRNO = 4095;

let namesByNumber: Map<number, string> | undefined;

function table(): Map<number, string> {
  const numbered = (names: string, first: number): [number, string][] =>
    names
      .trim()
      .split(/\s+/)
      .map((name, i) => [first + i, name]);
  return (namesByNumber ??= new Map(
    [...numbered(publicNames, 1), ...numbered(internalNames, 512)].filter(([, name]) => name !== "-"),
  ));
}

export const linuxErrnoName = (errno: number): string | undefined => table().get(errno);

const aliases = new Map([
  ["EWOULDBLOCK", "EAGAIN"],
  ["ENOTSUP", "EOPNOTSUPP"],
  ["EDEADLOCK", "EDEADLK"],
]);

export function linuxErrnoNumber(name: string): number | undefined {
  const wanted = aliases.get(name) ?? name;
  return [...table()].find(([, known]) => known === wanted)?.[0];
}
