/** How things stood when hitctl was started, from the notes that bin/hitctl leaves in HITCTL_LAUNCH_* variables. */
import { existsSync } from "node:fs";
import { readProc, statusField } from "../sys/proc.ts";
import { O_NONBLOCK } from "../abi/linux.ts";

export interface Inheritance {
  /** `NAME=value` entries, in their order. */
  environment: Buffer[];
  descriptors: number[];
  /** False without Linux's /proc: the launcher then sees only descriptors 0 to 9. */
  descriptorsComplete: boolean;
  /** Which of descriptors 1 and 2 were in blocking mode. One that the launcher left no note on counts as blocking. */
  blocking: number[];
  /** Bit N - 1 stands for signal N. */
  ignoredSignals: bigint;
  blockedSignals: bigint;
  /** The soft RLIMIT_NOFILE. */
  openFiles: bigint | undefined;
}

const PREFIX = "HITCTL_LAUNCH_";
const KEPT = "KEPT_";

const bytesOf = (latin1: string): Buffer => Buffer.from(latin1, "latin1");
const nulTerminated = (latin1: string): string[] => latin1.split("\0").slice(0, -1);

/** NetBSD's procfs has these files too, but they show the process as it is now. bin/hitctl tells the two apart likewise. */
const asStarted = (file: "environ" | "cmdline"): string | undefined =>
  existsSync("/proc/self/fdinfo") ? readProc(`self/${file}`) : undefined;

/** Takes the notes out of this process's environment, so that no other child sees them. */
function takeNotes(): Map<string, string> {
  const notes = new Map<string, string>();
  for (const name of Object.keys(process.env)) {
    if (!name.startsWith(PREFIX)) continue;
    notes.set(name.slice(PREFIX.length), process.env[name] ?? "");
    Reflect.deleteProperty(process.env, name);
  }
  return notes;
}

/** The dump is the environment, then a /proc status file, as 64-bit words. */
function readDump(notes: Map<string, string>): { environment: Buffer[] | undefined; status: string } {
  let hex = "";
  for (let line = 1; notes.has(String(line)); line++) hex += notes.get(String(line));
  const bytes = Buffer.from(hex.replaceAll(" ", ""), "hex");
  if (bytes.length === 0 || bytes.length % 8 !== 0) return { environment: undefined, status: "" };
  const dump = bytes.swap64().toString("latin1");
  // Up to seven bytes of padding follow the status.
  const statusStart = dump.lastIndexOf("\0", dump.length - 8) + 1;
  const environment = notes.has("CUT") ? undefined : nulTerminated(dump.slice(0, statusStart)).map(bytesOf);
  return { environment, status: dump.slice(statusStart) };
}

/** Without a whole dump: what the shell passed on to Node, with the variables that it set aside. */
function passedEnvironment(notes: Map<string, string>): Buffer[] {
  const raw = asStarted("environ");
  if (raw === undefined) {
    const kept = [...notes].flatMap(([name, value]) =>
      name.startsWith(KEPT) ? [[name.slice(KEPT.length), value]] : [],
    );
    return [...Object.entries(process.env), ...kept].map(([name, value]) => Buffer.from(`${name}=${value}`));
  }
  return nulTerminated(raw)
    .map((entry) => (entry.startsWith(PREFIX + KEPT) ? entry.slice((PREFIX + KEPT).length) : entry))
    .filter((entry) => !entry.startsWith(PREFIX))
    .map(bytesOf);
}

function readInheritance(): Inheritance {
  const notes = takeNotes();
  const { environment, status } = readDump(notes);
  const signalSet = (name: string): bigint => BigInt(`0x${statusField(status, name)[0] ?? 0}`);
  const wasBlocking = (fd: number): boolean => {
    const [flags] = statusField(notes.get(`FLAGS_${fd}`), "flags");
    return flags === undefined || (parseInt(flags, 8) & O_NONBLOCK) === 0;
  };
  const limit = notes.get("0") ?? "";
  return {
    environment: environment ?? passedEnvironment(notes),
    descriptors: (notes.get("FDS") ?? "0 1 2").split(" ").filter(Boolean).map(Number),
    descriptorsComplete: notes.has("FDS") && !notes.has("FDS_PARTIAL"),
    blocking: [1, 2].filter(wasBlocking),
    ignoredSignals: signalSet("SigIgn"),
    blockedSignals: signalSet("SigBlk"),
    openFiles: /^\d+$/.test(limit) ? BigInt(limit) : undefined,
  };
}

let known: Inheritance | undefined;

export const inheritance = (): Inheritance => (known ??= readInheritance());

/** The last `count` words of hitctl's command line. Node has replaced any bytes in them that are not UTF-8. */
export function lastArguments(count: number): Buffer[] {
  const words = process.argv.slice(process.argv.length - count);
  const raw = words.some((word) => word.includes("\ufffd")) ? asStarted("cmdline") : undefined;
  return raw === undefined ? words.map((word) => Buffer.from(word)) : nulTerminated(raw).slice(-count).map(bytesOf);
}

const hasName = (entry: Buffer, name: string): boolean => entry.toString("latin1", 0, name.length + 1) === `${name}=`;

export const variable = (environment: readonly Buffer[], name: string): Buffer | undefined =>
  environment.find((entry) => hasName(entry, name))?.subarray(name.length + 1);

export function withVariables(environment: readonly Buffer[], variables: Record<string, string> = {}): Buffer[] {
  const added = Object.entries(variables);
  return [
    ...environment.filter((entry) => !added.some(([name]) => hasName(entry, name))),
    ...added.map(([name, value]) => Buffer.from(`${name}=${value}`)),
  ];
}
