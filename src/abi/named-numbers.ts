/** Linux's signals and the flags of open(2). */

/** From 1 up, the same on x86-64 and arm64. Real-time signals have no fixed names: each C library keeps a few. */
export const signalNames = `
HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ
VTALRM PROF WINCH IO PWR SYS`
  .trim()
  .split(/\s/)
  .map((name) => `SIG${name}`);

/** Bits that are named together: the name of each value that they can have. A value that is not listed says nothing. */
export interface FlagGroup {
  mask: bigint;
  names: [value: bigint, name: string][];
}

const flag = (value: number, name: string): FlagGroup => ({ mask: BigInt(value), names: [[BigInt(value), name]] });

/** A flag that includes a `lesser` one. */
function withLesser(bit: number, name: string, lesser: number, lesserName: string): FlagGroup {
  const mask = BigInt(bit | lesser);
  return {
    mask,
    names: [
      [BigInt(lesser), lesserName],
      [BigInt(bit), `__${name}`],
      [mask, name],
    ],
  };
}

/** In the order in which they are printed. arm64 has four of them in other places. */
export function openFlags(architecture: string): FlagGroup[] {
  const [direct, largeFile, directory, noFollow] =
    architecture === "arm64" ? [0o200000, 0o400000, 0o40000, 0o100000] : [0o40000, 0o100000, 0o200000, 0o400000];
  return [
    { mask: 3n, names: ["O_RDONLY", "O_WRONLY", "O_RDWR", "O_ACCMODE"].map((name, value) => [BigInt(value), name]) },
    flag(0o100, "O_CREAT"),
    flag(0o200, "O_EXCL"),
    flag(0o400, "O_NOCTTY"),
    flag(0o1000, "O_TRUNC"),
    flag(0o2000, "O_APPEND"),
    flag(0o4000, "O_NONBLOCK"),
    withLesser(0o4000000, "O_SYNC", 0o10000, "O_DSYNC"),
    flag(0o20000, "O_ASYNC"),
    flag(direct, "O_DIRECT"),
    flag(largeFile, "O_LARGEFILE"),
    withLesser(0o20000000, "O_TMPFILE", directory, "O_DIRECTORY"),
    flag(noFollow, "O_NOFOLLOW"),
    flag(0o1000000, "O_NOATIME"),
    flag(0o2000000, "O_CLOEXEC"),
    flag(0o10000000, "O_PATH"),
  ];
}
