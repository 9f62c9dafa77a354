/** From the symbols that a probe matched to the code that runs when they are called. */
import { SymbolType } from "../abi/elf.ts";
import { listOf } from "../common/text.ts";
import type { CodeRange } from "./code/call-frames.ts";
import type { FileCode } from "./code/file-code.ts";
import { implementationsOf } from "./code/ifunc.ts";
import { branchTarget, instructionsOf } from "./code/x86.ts";
import type { ElfSymbol } from "./elf-tables.ts";
import type { Findings } from "./findings.ts";
import type { Match } from "./function-matches.ts";
import { byFamiliarity } from "./function-name.ts";

export interface FunctionBody extends CodeRange {
  symbol: ElfSymbol;
  /** The short name of its event. */
  name: string;
}

const isIndirect = ({ type }: ElfSymbol): boolean => type === SymbolType.GNU_IFUNC;

/** Code with no known end is empty. */
const rangeFrom = (code: FileCode, start: number, size = 0): CodeRange => ({
  start,
  end: size > 0 ? start + size : (code.rangeAt(start)?.end ?? start),
});

const ownRange = (code: FileCode, { address, size }: ElfSymbol): CodeRange => rangeFrom(code, Number(address), size);

/** By the address of each IFUNC in the file, the functions that it chooses from. */
function choicesIn(code: FileCode): Map<bigint, number[] | undefined> {
  const resolvers = new Map(code.functions.filter(isIndirect).map((symbol) => [symbol.address, symbol]));
  return new Map([...resolvers].map(([address, symbol]) => [address, implementationsOf(code, ownRange(code, symbol))]));
}

function leadsToAnother(code: FileCode, body: CodeRange, choices: readonly number[]): boolean {
  for (const instruction of instructionsOf(code.bytes(body), body.start, code.elf.bits)) {
    const target = branchTarget(instruction);
    if (target !== undefined && target !== body.start && choices.includes(target)) return true;
  }
  return false;
}

function judgeChoices(
  code: FileCode,
  bodies: FunctionBody[],
  choices: ReturnType<typeof choicesIn>,
  into: Findings,
): void {
  const { path } = into.probe;
  const repeating = bodies.filter((body) => leadsToAnother(code, body, choices.get(body.symbol.address) ?? []));
  into.doubt(
    "entry_in_loop",
    repeating,
    (names) => `a call of ${names} in ${path} may count twice, as one of its implementations calls another`,
  );
  const sharers = ({ symbol, start }: FunctionBody): bigint[] =>
    [...choices].flatMap(([address, starts]) => (address !== symbol.address && starts?.includes(start) ? address : []));
  const others = new Set(bodies.flatMap(sharers));
  const symbols = code.functions.filter(({ address }) => others.has(address)).sort(byFamiliarity);
  const otherNames = listOf(symbols.filter(({ address }) => others.delete(address)).map(({ name }) => name));
  into.doubt(
    "code_shared",
    bodies.filter((body) => sharers(body).length > 0),
    (names) => `${names} in ${path} runs the same code as ${otherNames}, so those calls count too`,
  );
}

/** Each address once, under its plainest name. An IFUNC stands for all its implementations, as a process uses only one. */
export function bodiesOf(code: FileCode, matches: Match[], findings: Findings): FunctionBody[] {
  const { kind, path } = findings.probe;
  const choices = matches.some(({ symbol }) => isIndirect(symbol)) ? choicesIn(code) : new Map<bigint, number[]>();
  // An old version may be a plain function, but counting that alone would miss nearly every call.
  const unknown = new Set(
    matches.filter(({ symbol }) => isIndirect(symbol) && !choices.get(symbol.address)).map(({ name }) => name),
  );
  const known = findings.without(matches, {
    applies: ({ name }) => unknown.has(name),
    reason: "an IFUNC picks its implementation at run time, and not every one that it may pick was found in this file",
    hint: (name) => `probe the implementations, which need debug symbols: try '${kind}:${path}:__${name}_*'`,
  });
  const bodies = new Map<number, FunctionBody>();
  for (const { symbol, name } of known) {
    const { version, address } = symbol;
    // An old version often calls the new one, so the two are separate events.
    const shortName = version?.isDefault === false ? `${name}@${version.name}` : name;
    const chosen = isIndirect(symbol) ? choices.get(address) : undefined;
    for (const { start, end } of chosen?.map((start) => rangeFrom(code, start)) ?? [ownRange(code, symbol)]) {
      const rival = bodies.get(start)?.symbol;
      if (rival ? byFamiliarity(symbol, rival) < 0 : code.isExecutable(start))
        bodies.set(start, { start, end, symbol, name: shortName });
    }
  }
  const all = [...bodies.values()];
  judgeChoices(
    code,
    all.filter(({ symbol }) => isIndirect(symbol)),
    choices,
    findings,
  );
  return all;
}
