/** The one place that loads koffi. It is loaded on the first call, so importing this is safe on any OS. */
import { createRequire } from "node:module";
import type * as Koffi from "koffi";
import { HitctlError } from "../common/errors.ts";
import { addonPath } from "./own-files.ts";
import { SystemError } from "./system-error.ts";

/** A machine word. A buffer stands for its address. */
export type Word = number | bigint | Uint8Array;

type NativeFunction = (...words: (number | bigint)[]) => number | bigint;

let loaded: { koffi: typeof Koffi; libc: Koffi.LibraryHandle } | undefined;

/** koffi's JavaScript only picks one of its prebuilt addons, and takes longer than the addon takes to load. */
function loadKoffi(): typeof Koffi {
  const path = addonPath();
  try {
    const module = { exports: {} as typeof Koffi };
    if (path !== undefined) process.dlopen(module, path);
    if (module.exports.version?.startsWith("3.")) return module.exports;
  } catch {
    // koffi may have compiled an addon of its own for this system.
  }
  return createRequire(import.meta.url)("koffi") as typeof Koffi;
}

function library(): NonNullable<typeof loaded> {
  if (loaded) return loaded;
  try {
    const koffi = loadKoffi();
    return (loaded = { koffi, libc: koffi.load(null) });
  } catch (cause) {
    throw new HitctlError("BACKEND_UNAVAILABLE", `the FFI package koffi does not load on ${process.platform}`, {
      hint: "on Linux, reinstall hitctl with its optional dependencies (npm install --include=optional)",
      cause,
    });
  }
}

export function hasFfi(): boolean {
  try {
    library();
    return true;
  } catch {
    return false;
  }
}

const RETAINED_BUFFERS = 32;
const retained: Uint8Array[] = [];
let nextRetained = 0;

/**
 * For a pointer inside a struct. An address does not keep its buffer alive, so the latest few are retained here:
 * enough for one call. Whoever needs one for longer keeps a reference.
 */
export function addressOf(buffer: Uint8Array): bigint {
  retained[nextRetained++ % RETAINED_BUFFERS] = buffer;
  return library().koffi.address(buffer);
}

const plain = (word: Word): number | bigint => (typeof word === "object" ? addressOf(word) : word);

/** A NUL-terminated copy. It is never a slice of Node's shared pool, so no other buffer has its address. */
export function cString(text: string | Uint8Array): Buffer {
  const bytes = typeof text === "string" ? Buffer.from(text) : text;
  const terminated = Buffer.alloc(bytes.length + 1);
  terminated.set(bytes);
  return terminated;
}

const functions = new Map<string, NativeFunction>();

/** Calls a libc function whose arguments are all integers or pointers, and returns its result unchecked. */
export function callUnchecked(name: string, returns: "int" | "long", ...words: Word[]): number | bigint {
  const signature = `${name}/${words.length}`;
  let native = functions.get(signature);
  if (!native) {
    native = library().libc.func(name, returns, Array<string>(words.length).fill("long")) as NativeFunction;
    functions.set(signature, native);
  }
  return native(...words.map(plain));
}

export const lastErrno = (): number => library().koffi.errno();

const EINTR = 4;

function retrying(label: string, call: () => number | bigint): number | bigint {
  for (;;) {
    const result = call();
    if (result !== -1) return result;
    const errno = lastErrno();
    if (errno !== EINTR) throw new SystemError(label, errno);
  }
}

/** Calls a libc function that returns an int, -1 for failure. Throws a SystemError; retries after EINTR. */
export const call = (name: string, ...words: Word[]): number =>
  Number(retrying(name, () => callUnchecked(name, "int", ...words)));

/** The same for one that returns a long or a pointer. */
export const callLong = (name: string, ...words: Word[]): bigint =>
  BigInt(retrying(name, () => callUnchecked(name, "long", ...words)));

/** Calls that libc may have no wrapper for (before glibc 2.34 the timers are in librt): their numbers on x86-64 and arm64. */
const syscallNumbers = {
  tkill: [200, 130],
  futex: [202, 98],
  timer_create: [222, 107],
  timer_settime: [223, 110],
  timer_delete: [226, 111],
  perf_event_open: [298, 241],
  finit_module: [313, 273],
  seccomp: [317, 277],
  memfd_create: [319, 279],
  bpf: [321, 280],
  pidfd_send_signal: [424, 424],
  fsopen: [430, 430],
  fsconfig: [431, 431],
  fsmount: [432, 432],
  pidfd_open: [434, 434],
  pidfd_getfd: [438, 438],
} as const;

export function syscall(name: keyof typeof syscallNumbers, ...words: Word[]): number {
  const number = syscallNumbers[name][["x64", "arm64"].indexOf(process.arch)];
  if (process.platform !== "linux" || number === undefined) {
    throw new HitctlError("BACKEND_UNAVAILABLE", `${name} is not available on ${process.platform} ${process.arch}`, {
      hint: "this needs Linux on x86-64 or arm64",
    });
  }
  const padded = [...words, 0, 0, 0, 0, 0, 0].slice(0, 6);
  return Number(retrying(name, () => callUnchecked("syscall", "long", number, ...padded)));
}

/** Native memory as an ArrayBuffer, without a copy. */
export const viewMemory = (address: bigint, size: number): ArrayBuffer => library().koffi.view(address, size);

/** Calls `onReady` from the event loop while `fd` is readable or hung up. Close the watch before the descriptor. */
export function watchReadable(fd: number, onReady: () => void): { close(): void } {
  return library().koffi.node.poll(fd, { readable: true, disconnect: true }, onReady);
}
