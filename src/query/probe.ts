import { softwareEvents, splitEvents } from "../abi/perf-event-names.ts";
import { HitctlError } from "../common/errors.ts";
import { perfEventNamed, respell } from "./probe-spellings.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { syscallNames, syscallEvents, type SyscallEvent } from "./syscall-events.ts";
import { membersOf } from "./syscall-groups.ts";

/** A parsed `-e`, whose `text` is in hitctl's own spelling. Names, groups, providers and symbols may be globs. */
export type Probe = { text: string } & (
  | { kind: "syscall" | "syscall-exit" | "perf"; name: string }
  | { kind: "tracepoint" | "ust"; provider: string; name: string }
  | { kind: "kprobe" | "kretprobe" | "function"; name: string; offset: bigint; address?: bigint }
  | { kind: "uprobe" | "uretprobe"; path: string; name: string }
  | { kind: "usdt"; path: string; provider: string; name: string }
);

export type ProbeKind = Probe["kind"];
export type ProbeOf<Kind extends ProbeKind> = Probe & { kind: Kind };

export const MAX_PROBE_LENGTH = 4096;

export const probeForms: Record<ProbeKind, string> = {
  syscall: "syscall:NAME",
  "syscall-exit": "syscall-exit:NAME",
  tracepoint: "tracepoint:GROUP:NAME",
  kprobe: "kprobe:SYMBOL[+OFFSET] or kprobe:0xADDRESS",
  kretprobe: "kretprobe:SYMBOL",
  function: "function:SYMBOL",
  uprobe: "uprobe:PATH:SYMBOL",
  uretprobe: "uretprobe:PATH:SYMBOL",
  usdt: "usdt:PATH:PROVIDER:NAME",
  ust: "ust:PROVIDER:EVENT",
  perf: "perf:NAME",
};

const kinds = Object.keys(probeForms);

const kindOf = (text: string): string => text.split(":", 1)[0] ?? "";

const isProbeKind = (word: string): word is ProbeKind => Object.hasOwn(probeForms, word);

/** Splits `a:b`. A lone glob such as `*` or `sched*` stands for every name of the providers that it matches. */
function providerAndName(text: string): { provider: string; name: string } | undefined {
  const [, provider, name] = /^([^:]+)(?::([^:]+))?$/.exec(text) ?? [];
  if (provider === undefined) return undefined;
  if (name !== undefined) return { provider, name };
  return provider.endsWith("*") ? { provider, name: "*" } : undefined;
}

function parseTarget(kind: ProbeKind, target: string, text: string): Probe | undefined {
  switch (kind) {
    case "syscall":
    case "syscall-exit":
    case "perf":
      if (kind !== "perf" && target.startsWith("@")) membersOf(target);
      return /^[^:]+$/.test(target) ? { text, kind, name: target } : undefined;
    case "tracepoint":
    case "ust": {
      const names = providerAndName(target);
      return names && { text, kind, ...names };
    }
    case "kprobe":
    case "kretprobe":
    case "function": {
      if (/^0x[0-9a-f]{1,16}$/i.test(target)) {
        return kind === "kprobe" ? { text, kind, name: target, offset: 0n, address: BigInt(target) } : undefined;
      }
      const [, name, offset] = /^([^:+]+)(?:\+(0x[0-9a-f]{1,8}|\d{1,9}))?$/i.exec(target) ?? [];
      if (name === undefined || (offset !== undefined && kind !== "kprobe")) return undefined;
      return { text, kind, name, offset: BigInt(offset ?? 0) };
    }
    case "uprobe":
    case "uretprobe":
    case "usdt": {
      // The path ends at the first colon, because C++ names hold more.
      const [, path, name] = /^([^:]+):(.+)$/s.exec(target) ?? [];
      if (path === undefined || name === undefined) return undefined;
      if (kind !== "usdt") return { text, kind, path, name };
      const names = providerAndName(name);
      return names && { text, kind, path, ...names };
    }
  }
}

/** A probe in hitctl's own spelling, which is how it is stored and shown. Other text stays as it is. */
export const ownSpelling = (text: string): string => respell(text, kinds);

/** The probes of one `-e`. As in perf, commas separate them, unless one has a path or C++ name, which may hold commas. */
export function splitProbes(text: string): string[] {
  const parts = splitEvents(text).map(ownSpelling);
  return parts.map(kindOf).every((kind) => isProbeKind(kind) && !probeForms[kind].includes("PATH"))
    ? parts
    : [ownSpelling(text)];
}

/** The system calls and software events near `word`. Every Linux machine has those, so the advice cannot be false. */
function probesNear(word: string): string[] {
  const probes = new Map([
    ...syscallNames().map((name) => [name, `syscall:${name}`] as const),
    ...softwareEvents.filter(perfEventNamed).map((name) => [name, `perf:${name}`] as const),
  ]);
  const exact = probes.get(perfEventNamed(word) ?? word);
  return exact ? [exact] : nearNames(word, probes.keys()).flatMap((name) => probes.get(name) ?? []);
}

function kindAdvice(text: string): string {
  const first = kindOf(text);
  const allKinds = `the kinds are ${kinds.join(", ")}`;
  if (first === text) return `${didYouMean(probesNear(text))}${allKinds}; hitctl list GLOB finds a probe by its name`;
  if (ownSpelling(first).startsWith("perf:"))
    return "leave out what follows the colon; hitctl tprof count takes the modes :u and :k";
  return `${didYouMean(nearNames(first, kinds).map((name) => `${name}:`))}${allKinds}`;
}

export function parseProbe(typed: string): Probe {
  if (typed.length > MAX_PROBE_LENGTH) {
    throw new HitctlError("LIMIT_EXCEEDED", `a probe may have at most ${MAX_PROBE_LENGTH} characters`, {
      hint: "use a glob, or several -e",
    });
  }
  const text = ownSpelling(typed);
  const kind = kindOf(text);
  if (!isProbeKind(kind)) {
    throw new HitctlError("BAD_PROBE", `'${text}' does not start with a probe kind`, { hint: kindAdvice(text) });
  }
  const probe = parseTarget(kind, text.slice(kind.length + 1), text);
  if (probe) return probe;
  throw new HitctlError("BAD_PROBE", `'${text}' is not a ${kind} probe`, { hint: `write ${probeForms[kind]}` });
}

/** The error for a probe that matches nothing. `known` holds what could stand for its last part, and `spell` completes one. */
export function noSuchProbe(probe: Probe, known: Iterable<string>, spell?: (name: string) => string): HitctlError {
  const prefix = probe.text.slice(0, probe.text.lastIndexOf(probe.name));
  const near = nearNames(probe.name, known).map(spell ?? ((name) => prefix + name));
  const isMisplacedEvent = probe.kind !== "perf" && softwareEvents.includes(perfEventNamed(probe.name) ?? "");
  if (near.length === 0 && isMisplacedEvent) near.push(ownSpelling(probe.name));
  const all = "path" in probe ? `${probe.kind}:${probe.path}:*` : `${probe.kind}:*`;
  return new HitctlError("NO_SUCH_PROBE", `nothing matches ${probe.text}`, {
    hint: `${didYouMean(near)}hitctl list '${all}' shows what there is`,
    subject: probe.text,
  });
}

export const isSyscallProbe = (probe: Probe): probe is ProbeOf<"syscall" | "syscall-exit"> =>
  probe.kind === "syscall" || probe.kind === "syscall-exit";

export const isUserProbe = (probe: Probe): probe is ProbeOf<"uprobe" | "uretprobe" | "usdt"> =>
  probe.kind === "uprobe" || probe.kind === "uretprobe" || probe.kind === "usdt";

/** As `syscallEvents`, but a probe that matches nothing is an error. */
export function matchedSyscalls(probe: ProbeOf<"syscall" | "syscall-exit">): SyscallEvent[] {
  const events = syscallEvents(probe);
  if (events.length === 0) throw noSuchProbe(probe, syscallNames());
  return events;
}

/** For each call that is named in full and that no 64-bit program can make, as `open` on arm64. */
export const compatOnlyNotices = (probes: readonly Probe[]): string[] =>
  probes.filter(isSyscallProbe).flatMap((probe) => {
    const isCompatOnly = /^\w+$/.test(probe.name) && syscallEvents(probe)[0]?.abi === "compat";
    const advice = `hitctl run -e 'syscall:*' shows which calls a command makes`;
    return isCompatOnly ? `on ${process.arch} only 32-bit programs have ${probe.text}; ${advice}` : [];
  });
