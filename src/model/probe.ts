import { HitctlError } from "./errors.ts";
import { didYouMean, nearNames } from "./suggest.ts";

/** A parsed `-e`. Names, groups, providers and symbols may be globs. */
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
    case "uretprobe": {
      // The path ends at the first colon, because C++ names hold more.
      const [, path, name] = /^([^:]+):(.+)$/s.exec(target) ?? [];
      return path === undefined || name === undefined ? undefined : { text, kind, path, name };
    }
    case "usdt": {
      const [, path, rest] = /^([^:]+):(.+)$/s.exec(target) ?? [];
      const names = providerAndName(rest ?? "");
      return path === undefined || !names ? undefined : { text, kind, path, ...names };
    }
  }
}

export function parseProbe(text: string): Probe {
  if (text.length > MAX_PROBE_LENGTH) {
    throw new HitctlError("LIMIT_EXCEEDED", `a probe may have at most ${MAX_PROBE_LENGTH} characters`, {
      hint: "use a glob, or several -e",
    });
  }
  const [kind = ""] = text.split(":", 1);
  if (!isProbeKind(kind)) {
    const kinds = Object.keys(probeForms);
    const near = text.includes(":") ? nearNames(kind, kinds).map((name) => `${name}:`) : [`syscall:${text}`];
    throw new HitctlError("BAD_PROBE", `'${text}' does not start with a probe kind`, {
      hint: `${didYouMean(near)}the kinds are ${kinds.join(", ")}`,
    });
  }
  const probe = parseTarget(kind, text.slice(kind.length + 1), text);
  if (probe) return probe;
  throw new HitctlError("BAD_PROBE", `'${text}' is not a ${kind} probe`, { hint: `write ${probeForms[kind]}` });
}

/** The error for a probe that matches nothing. `known` holds what could stand for its last part, and `spell` completes one. */
export function noSuchProbe(probe: Probe, known: Iterable<string>, spell?: (name: string) => string): HitctlError {
  const prefix = probe.text.slice(0, probe.text.lastIndexOf(probe.name));
  const near = nearNames(probe.name, known).map(spell ?? ((name) => prefix + name));
  const all = "path" in probe ? `${probe.kind}:${probe.path}:*` : `${probe.kind}:*`;
  return new HitctlError("NO_SUCH_PROBE", `nothing matches ${probe.text}`, {
    hint: `${didYouMean(near)}hitctl list '${all}' shows what there is`,
  });
}
