/** Chooses the instructions that stand for a function's calls, or for its returns. */
import { entryArguments, goStackCheckLength, isGoProgram } from "./calling-convention.ts";
import { jumpsToStart } from "./code/entry-loop.ts";
import { ExitFinder, type Exits } from "./code/exits.ts";
import type { FileCode } from "./code/file-code.ts";
import { probePoint } from "./code/probe-point.ts";
import type { Findings } from "./findings.ts";
import type { FunctionBody } from "./function-bodies.ts";
import type { ExitRole, FunctionEntry } from "./user-site.ts";

export interface Place {
  name: string;
  address: number;
  exit?: ExitRole;
  entry?: FunctionEntry;
}

/** The longest x86 instruction. */
const INSTRUCTION_BYTES = 15;

type Entered = FunctionBody & { entry: number | undefined; loops: boolean };

/** Adds where a probe sees each call begin, with the return address on top of the stack and `kept` registers unchanged. */
function withEntries(code: FileCode, bodies: FunctionBody[], kept: readonly string[]): Entered[] {
  const { elf } = code;
  const isGo = isGoProgram(elf);
  const isKept = (register: string): boolean => kept.includes(register);
  return bodies.map(({ start, end, symbol, name }) => {
    const first = start + (isGo ? goStackCheckLength(elf, BigInt(start)) : 0);
    const hasEnd = end > first;
    const bytes = code.bytes({ start: first, end: hasEnd ? end : first + INSTRUCTION_BYTES });
    const passed = code.isX86 ? probePoint(bytes, elf.bits, isKept) : 0;
    const entry = passed === undefined ? undefined : first + passed;
    return { start, end, symbol, name, entry, loops: hasEnd && jumpsToStart(bytes, elf.header.machine) };
  });
}

const withoutUnsafe = <T extends Entered>(bodies: T[], needsEntry: (body: T) => boolean, findings: Findings): T[] =>
  findings.without(bodies, {
    applies: (body) => body.entry === undefined && needsEntry(body),
    reason:
      "the kernel mishandles its first instruction, as it does some of AVX, and a probe could corrupt the program",
    hint: () => "probe a caller, or build it with -fcf-protection, which puts another instruction first",
  });

function doubtLoops(bodies: readonly Entered[], findings: Findings): void {
  findings.doubt(
    "entry_in_loop",
    bodies.filter(({ loops }) => loops),
    (names) =>
      `a call of ${names} in ${findings.probe.path} may count several times, as its code jumps back to its first ` +
      "instruction; build it with -fcf-protection or -fpatchable-function-entry=1, or give it a USDT marker",
  );
}

const argumentRegisters = ({ elf }: FileCode): string[] =>
  entryArguments(elf).flatMap(({ location }) => ("register" in location ? location.register : []));

export function entryPlaces(code: FileCode, bodies: FunctionBody[], findings: Findings): Place[] {
  const safe = withoutUnsafe(withEntries(code, bodies, argumentRegisters(code)), () => true, findings);
  doubtLoops(safe, findings);
  return safe.map(({ name, start, entry = start }) => ({ name, address: entry }));
}

type Exiting = Entered & { exits: Exits | undefined };

const needsSwap = ({ exits }: Exiting): boolean => !exits || exits.tailCalls.length > 0;
const neverReturns = ({ own, shared, tailCalls }: Exits): boolean =>
  own.length + shared.length + tailCalls.length === 0;
const needsEntry = ({ exits }: Exiting): boolean =>
  !exits || (exits.shared.length > 0 && !exits.relay) || neverReturns(exits);

/** Where a call's time and arguments can be taken. That is seldom past its first instruction. */
function timedEntry(code: FileCode, body: Entered, inGoroutine: boolean): FunctionEntry | undefined {
  const [{ entry, loops } = body] = body.entry === body.start ? [] : withEntries(code, [body], argumentRegisters(code));
  const offset = entry === undefined ? undefined : code.offsetOf(entry);
  return offset === undefined ? undefined : { offset, inGoroutine, loops };
}

function placesOfExits(code: FileCode, body: Exiting, isGo: boolean): Place[] {
  const { name, symbol, start, entry = start, exits } = body;
  // The C functions in a Go program have no package in their names.
  const inGoroutine = isGo && symbol.name.includes(".");
  const frames = !exits?.shared.length ? undefined : inGoroutine ? "goroutine" : "stack";
  const timed = timedEntry(code, body, inGoroutine);
  const as =
    (role: ExitRole["role"]) =>
    (address: number): Place => ({ name, address, exit: { role, toEntry: start - address, frames }, entry: timed });
  if (!exits) return [as("swap")(entry)];
  if (neverReturns(exits)) return [as("none")(entry)];
  return [
    ...(exits.relay?.first ?? (frames ? [entry] : [])).map(as("entry")),
    ...(exits.relay?.onward ?? []).map(as("jump")),
    ...(exits.relay?.arrivals ?? []).map(as("arrival")),
    ...exits.own.map(as("return")),
    ...exits.shared.map(as("shared")),
    ...exits.tailCalls.map(as("swap")),
  ];
}

/** Plain probes on the return instructions, and the kernel's return probe for the exits that cannot be found. */
export function returnPlaces(code: FileCode, bodies: FunctionBody[], findings: Findings): Place[] {
  const { path } = findings.probe;
  const isGo = isGoProgram(code.elf);
  const finder = code.isX86 && bodies.length > 0 ? new ExitFinder(code, bodies, isGo) : undefined;
  const all = withEntries(code, bodies, []).map((body) => ({
    ...body,
    exits: finder?.exitsOf(body, body.symbol.name),
  }));
  const safe = findings.without(withoutUnsafe(all, needsEntry, findings), {
    applies: (body) => isGo && needsSwap(body),
    reason: "its exits cannot all be found, and the kernel's return probe crashes a Go program when a stack moves",
    hint: (name) => `count its entries with 'uprobe:${path}:${name}'`,
  });
  doubtLoops(
    safe.filter(({ exits }) => !exits),
    findings,
  );
  return safe.flatMap((body) => placesOfExits(code, body, isGo));
}
