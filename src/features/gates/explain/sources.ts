/** Where the hits of a key came from: the code that made them, and the files that they were about. */
import { groupBy } from "../../../common/collections.ts";
import type { Key } from "../../../counting/counter.ts";
import { ascending } from "../../../counting/row-order.ts";
import type { Signed } from "../../../output/json-members.ts";
import type { Stack } from "../../../query/stack.ts";

export interface Source {
  /** A frame, with its file and line where they are known; or a path. */
  source: string;
  /** The next frames of the program's own code, innermost first. */
  via?: readonly string[];
  /** The name of the thread. */
  comm?: string;
  value: Signed;
  /** These two are of the values of `--stats`. */
  sum?: Signed;
  max?: Signed;
}

export const sourceKinds = ["callers", "paths"] as const;
export type Sources<One = Source> = Record<(typeof sourceKinds)[number], One[]>;
export type KeySources = Sources & { key: Key };

/** A baseline keeps the largest so many of each kind, for each key. */
export const MAX_SAVED_SOURCES = 50;

/** A program's own wrapper round `write` says little without those that call it. */
const OWN_FRAMES = 3;

const GO_PACKAGES =
  "runtime|syscall|internal|os|io|bufio|fmt|log|net|sync|time|path|reflect|testing|strings|bytes|encoding|crypto|" +
  "compress|archive|database|text|html|context|golang\\.org/x/sys";

/** The standard libraries of Go, Rust and C++. They are linked in with the program, or inlined into it. */
const OF_A_RUNTIME = new RegExp(
  `^(?:(?:${GO_PACKAGES})(?:/[\\w/]+)?\\.(?!(?:isra|part|cold|constprop)\\b)|<?&?(?:mut )?(?:std|core|alloc|__gnu_cxx)::)`,
);

/** An inlined function may lack its namespace, and is known by its header: one of C++'s, or a checking wrapper of glibc's. */
const IN_A_SYSTEM_HEADER =
  /\((?:[a-z_]+|\w+\.tcc|(?:stl|std|basic|unique|shared|ranges|alloc|new|fs)_\w+\.h|(?:invoke|ostream|istream|gthr-default|stdio2?|unistd|fcntl2|socket2|poll2|\w+_fortified)\.h):\d+\)$/;

/** Where the C library has called the program. With its debug file, these frames have lines too. */
const OF_THE_C_LIBRARY =
  /^(?:_(?:_libc|_GI|_run_exit|_clone|dl_|IO_|start\b)|(?:start_thread|clone3?|call_init|msort\w*) )/;

/** The loader, and a child of posix_spawn before its exec, run none of the program's code. */
const BEFORE_THE_PROGRAM = /^(?:_dl_(?:start|init)|__spawni_child|\[ld-)/;
const STARTING = "[starting a program]";

export const LINE = /(?<=\([^/()]+):\d+(?=\)$)/;

/** Where a library works on a thread of its own, only the function that it started there says which library it is. */
function threadFunction(frames: readonly string[]): string[] {
  const outermost = frames.findLast(
    (frame) => OF_A_RUNTIME.test(frame) && !/^runtime\.|\.(?:func|gowrap)\d+ /.test(`${frame} `),
  );
  return outermost === undefined ? [] : [outermost.replace(/ \([^/()]+:\d+\)$/, "")];
}

/** From `caller` outward: the program's first frames that have a line, failing that a name, and at the least `caller`. */
export function ownFrames(caller: string, stack: Stack): string[] {
  if (caller === stack[0] && stack.some((frame) => BEFORE_THE_PROGRAM.test(frame))) return [STARTING];
  const outward = stack.includes(caller) ? stack.slice(stack.indexOf(caller)) : [caller];
  const end = outward.findIndex((frame, i) => i > 0 && OF_THE_C_LIBRARY.test(frame));
  const own = outward
    .slice(0, end < 0 ? undefined : end)
    .filter((frame) => !OF_A_RUNTIME.test(frame) && !IN_A_SYSTEM_HEADER.test(frame));
  const choices = [
    own.filter((frame) => LINE.test(frame)),
    own.filter((frame) => !frame.startsWith("[")),
    threadFunction(outward),
  ];
  return choices.find(({ length }) => length > 0)?.slice(0, OWN_FRAMES) ?? [caller];
}

export const sourceIdentity = ({ source, via = [], comm }: Source): string => JSON.stringify([comm, source, ...via]);

/** Each source once, the largest first. */
export function mergedSources(sources: readonly Source[]): Source[] {
  const add = (a: Source, b: Source): Source => ({
    ...a,
    value: a.value + b.value,
    ...(a.sum !== undefined && { sum: a.sum + (b.sum ?? 0n) }),
    ...(b.max !== undefined && b.max > (a.max ?? 0n) && { max: b.max }),
  });
  return Array.from(groupBy(sources, sourceIdentity))
    .map(([identity, same]) => ({ identity, source: same.reduce(add) }))
    .sort((a, b) => ascending(b.source.value, a.source.value) || ascending(a.identity, b.identity))
    .map(({ source }) => source);
}
