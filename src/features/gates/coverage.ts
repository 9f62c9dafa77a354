/** Whether a glob can match any key of a run. If it cannot, a limit on it would pass for ever. */
import { linuxErrnoName, MAX_ERRNO } from "../../abi/errno.ts";
import { HitctlError } from "../../common/errors.ts";
import { MAX_COMM_BYTES } from "../../common/limits.ts";
import type { EventInfo } from "../../query/event.ts";
import { checkInteger, checkValue } from "../../query/expression/check.ts";
import type { Expression } from "../../query/expression/syntax.ts";
import { isInteger, type IntegerTerm, type Term } from "../../query/expression/typed.ts";
import { probeForms } from "../../query/probe.ts";
import { groupNames } from "../../query/syscall-groups.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { ANY_TEXT, GlobWalker, type Domain } from "../../query/glob-walker.ts";
import { globsOf } from "./key-globs.ts";
import type { KeyGlob } from "./limits.ts";
import { rewriter, type Rewrite } from "./rewrite.ts";
import type { Query } from "../../query/query.ts";

const DIGITS = "0123456789";
const HEX_DIGITS = `${DIGITS}abcdef`;

/** Numbers are written without leading zeros. */
const positive = [{ oneOf: DIGITS.slice(1) }, { anyOf: DIGITS }];
const unsigned: Domain = [["0"], positive, ["null"]];
const signed: Domain = [...unsigned, ["-", ...positive]];
const address: Domain = [["0x0"], ["0x", { oneOf: HEX_DIGITS.slice(1) }, { anyOf: HEX_DIGITS }], ["null"]];
const threadName: Domain = [[{ maxBytes: MAX_COMM_BYTES }]];
let errnos: Domain | undefined;

const isThreadName = (term: Term, event: EventInfo): boolean =>
  term.op === "comm" ||
  (term.op === "field" && event.name.startsWith("tracepoint:") && /(?:^|_)comm$/.test(term.field.name));

/** A listed event lacks what its start gives, such as `start.NAME`. A real mistake is the run's to report. */
function ifChecks<T>(check: () => T): T | undefined {
  try {
    return check();
  } catch (error) {
    if (error instanceof HitctlError) return undefined;
    throw error;
  }
}

function domainOf(expression: Expression, event: EventInfo): Domain {
  const term = ifChecks(() => checkValue(expression, event));
  if (!term) return [[ANY_TEXT]];
  if (term.op === "text") return [[term.value]];
  if (!isInteger(term)) return isThreadName(term, event) ? threadName : [[ANY_TEXT]];
  if (term.type.display === "address") return address;
  if (term.type.display === undefined) return term.type.signed ? signed : unsigned;
  if (term.type.display !== "errno") return [[ANY_TEXT]];
  return (errnos ??= Array.from({ length: MAX_ERRNO + 1 }, (_, errno) => [linuxErrnoName(errno) ?? String(errno)]));
}

/** Undefined where the events are not known until the command has run. */
type Events = readonly EventInfo[] | undefined;

/** The value of a condition that no hit can change, such as a test of `event`; undefined if it depends on the hit. */
function foregone(term: IntegerTerm): boolean | undefined {
  if (term.op === "constant") return term.value !== 0n;
  if (term.op === "not") {
    const operand = foregone(term.operand);
    return operand === undefined ? undefined : !operand;
  }
  if (term.op !== "and" && term.op !== "or") return undefined;
  const sides = [foregone(term.left), foregone(term.right)];
  const deciding = term.op === "or";
  return sides.includes(deciding) ? deciding : sides.includes(undefined) ? undefined : !deciding;
}

/** For each event, the domain of each part of the key. */
function domainsOf({ columns, probes }: Query, events: Events, rewrites: readonly Rewrite[]): Domain[][] {
  // Of keys that are rewritten, only the names of events can be foreseen.
  if (rewrites.length > 0) {
    const names = events?.map(({ name }) => name);
    const ofEvent = names?.map(rewriter(rewrites, names)).map((name) => [name]);
    return [columns.map(({ name }) => (name === "event" && ofEvent) || [[ANY_TEXT]])];
  }
  if (events) return events.map((event) => columns.map(({ expression }) => domainOf(expression, event)));
  const names = probes.map(({ text }) => text.split(/([*?]+)/).map((piece, i) => (i % 2 ? ANY_TEXT : piece)));
  return [columns.map(({ name }) => (name === "event" ? names : [[ANY_TEXT]]))];
}

const probePrefix = new RegExp(`^(?:(?:${Object.keys(probeForms).join("|")}):|(?:${groupNames.join("|")})$)`);

/** How the parts of a key are written, where that is easy to get wrong. */
function spellings(domains: readonly Domain[][]): string {
  const rules: [Domain | undefined, string][] = [
    [threadName, `the kernel keeps only ${MAX_COMM_BYTES} bytes of a thread's name`],
    [errnos, "an errno goes by its name, such as ENOENT"],
    [unsigned, "an unsigned field is in decimal, without a sign or leading zeros"],
    [signed, "a number is in decimal, without leading zeros"],
    [address, "an address is in lower-case hexadecimal, without leading zeros"],
  ];
  const used = new Set<Domain | undefined>(domains.flat());
  return rules.map(([domain, rule]) => (used.has(domain) ? `; ${rule}` : "")).join("");
}

function advice(
  glob: string,
  { columns, probes, filter }: Query,
  events: Events = [],
  canMatch: (glob: string) => boolean,
  spelling: string,
): string {
  const by = columns.map(({ name }) => name);
  const position = by.indexOf("event");
  const keys = `keys are ${by.join(",")}`;
  if (position < 0)
    return probePrefix.test(glob) ? `${keys}; add event to --by` : `${keys}; match their values${spelling}`;
  const inKey = (event: string): string => by.map((_, i) => (i === position ? event : "*")).join(",");
  const event = glob.split(",")[position] ?? glob;
  const isCounted = canMatch(inKey(event));
  if (isCounted && event !== glob)
    return `${keys}; the event is counted, but the other values cannot be these${spelling}`;
  const repaired = isCounted ? inKey(event) : probes.map(({ kind }) => inKey(`${kind}:${event}`)).find(canMatch);
  if (repaired !== undefined) return `${didYouMean([`'${repaired}'`])}${keys}`;
  const names = new Map(events.map(({ name, shortName }) => [shortName, name]));
  const near = nearNames(event.split(":").at(-1) ?? "", names.keys()).flatMap((name) => names.get(name) ?? []);
  return `${didYouMean(near)}this run counts ${probes.map(({ text }) => text).join(", ")}${filter === undefined ? "" : ` where ${filter.source}`}; -e adds a probe`;
}

/** The first of `globs` that can match no key, as an error. */
export function findUncounted(
  globs: readonly KeyGlob[],
  query: Query,
  listed: Events,
  rewrites: readonly Rewrite[] = [],
): HitctlError | undefined {
  const { filter, columns } = query;
  const events = listed?.filter((event) => !filter || ifChecks(() => foregone(checkInteger(filter, event))) !== false);
  const domains = domainsOf(query, events, rewrites);
  const canMatch = (glob: string): boolean => {
    // A name or path could spell a probe, but it is far likelier that --by lacks the event.
    if (probePrefix.test(glob) && !columns.some(({ name }) => name === "event")) return false;
    const walker = new GlobWalker(glob);
    return domains.some((ofEvent) => walker.meets(ofEvent));
  };
  const uncounted = globs.find((one) => !globsOf(one).some(canMatch));
  if (!uncounted) return undefined;
  return new HitctlError("USAGE", `${uncounted.origin}: nothing that this run counts can match '${uncounted.glob}'`, {
    hint: advice(uncounted.glob, query, events, canMatch, spellings(domains)),
  });
}
