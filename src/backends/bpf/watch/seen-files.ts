/** The maps in which a rule with user probes notes each file whose code its scope runs. */
import { bytes, i64, struct, u64, type Infer } from "../../../abi/layout.ts";
import { textFromBytes } from "../../../common/text.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";

export const MAX_FILES = 1024;
/** The rest of the room is kept for the probed files and their namesakes. */
export const MAX_UNRELATED_FILES = 768;
export const [PATH_BYTES, NAME_BYTES] = [256, 128];

/** Pinned maps of these layouts outlive a release. A key names the inode that uprobes go on, as it is written now. */
export const fileKey = struct({ inode: u64, size: u64, mtime: i64 });
export const seenFile = struct({
  /** Each of these three is 1 once it has happened: the file ran, before its probes were ready, or mapped to take none. */
  ran: u64,
  missed: u64,
  misplaced: u64,
  pid: u64,
  /** Of `names`, which go from the file up to the root, each with a NUL. */
  length: u64,
  ending: u64,
  names: bytes(PATH_BYTES + NAME_BYTES),
});
export const watchStatus = struct({
  /** The key of the file that was last asked about. */
  answer: bytes(fileKey.size),
  unrelated: u64,
  /** Each is 1 once such a file found no room. */
  lostUnrelated: u64,
  lostRelated: u64,
  /** 1 once a forked process has gone without the probes that each process needs of its own. */
  missedFork: u64,
});

/** How far `names` has got. */
export const Ending = { WRITING: 0, AT_ROOT: 1, CUT: 2 } as const;

/** What is known of a file, as bits. Only user space sets them; a file without any has been looked at, and is no namesake. */
export const Verdict = {
  PROBED: 1,
  /** Each new process needs its semaphores raised. */
  SEMAPHORES: 2,
  /** Each new process needs links of its own. */
  PER_PROCESS: 4,
  /** It has the name of a probed file, but no probes. */
  NAMESAKE: 8,
  /** Stands in the program for a file that has no verdict yet, and that may be a namesake. */
  UNDECIDED: 16,
} as const;

export type SeenFile = Omit<Infer<typeof seenFile>, "names"> & { key: Buffer; path: string; verdict: number };

export function pathSeen({ names, length, ending }: Infer<typeof seenFile>): string {
  const upwards = textFromBytes(names.subarray(0, Number(length))).split("\0");
  return `${Number(ending) === Ending.AT_ROOT ? "" : "..."}${upwards.reverse().join("/")}`;
}

const mapSpecs = {
  seen: { type: "HASH", keySize: fileKey.size, valueSize: seenFile.size, entries: MAX_FILES },
  verdicts: { type: "HASH", keySize: fileKey.size, valueSize: u64.size, entries: MAX_FILES },
  watch: { type: "ARRAY", valueSize: watchStatus.size, entries: 1 },
} as const;

export type WatchMap = keyof typeof mapSpecs;

export const createWatchMap = (name: WatchMap): BpfMap => BpfMap.create({ name, ...mapSpecs[name] });

export class SeenFiles {
  readonly maps: Record<WatchMap, BpfMap>;

  constructor(open: (name: WatchMap) => BpfMap) {
    this.maps = { seen: open("seen"), verdicts: open("verdicts"), watch: open("watch") };
  }

  status(): Infer<typeof watchStatus> {
    const value = Buffer.alloc(watchStatus.size);
    this.maps.watch.lookup(u32Bytes(0), value);
    return watchStatus.decode(value);
  }

  verdictOn(key: Buffer): number | undefined {
    const value = Buffer.alloc(u64.size);
    return this.maps.verdicts.lookup(key, value) ? value.readUInt32LE() : undefined;
  }

  decide(key: Buffer, verdict: number): void {
    this.maps.verdicts.update(key, Buffer.from(BigUint64Array.of(BigInt(verdict)).buffer));
  }

  files(): SeenFile[] {
    const files: SeenFile[] = [];
    for (const { keys, values, count } of this.maps.seen.batches(fileKey.size, seenFile.size)) {
      for (let i = 0; i < count; i++) {
        const key = Buffer.from(keys.subarray(i * fileKey.size, (i + 1) * fileKey.size));
        const { names, ...file } = seenFile.decode(values, i * seenFile.size);
        files.push({
          ...file,
          key,
          path: pathSeen({ ...file, names }),
          verdict: this.verdictOn(key) ?? Verdict.UNDECIDED,
        });
      }
    }
    return files;
  }

  /** Forgets these files, and that any found no room. */
  forget(files: readonly SeenFile[]): void {
    for (const { key } of files) this.maps.seen.delete(key);
    this.maps.watch.update(u32Bytes(0), Buffer.alloc(watchStatus.size));
  }
}
