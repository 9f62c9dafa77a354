import { NAME_BYTES } from "../../../../abi/ust/structs.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { globMatcher, hasWildcard } from "../../../../query/glob.ts";
import type { Probe } from "../../../../query/probe.ts";

/** The tracer fires these tracepoints whenever a session starts, hitctl's own included. */
const BOOKKEEPING = ["lttng_ust_statedump:*", "lttng_ust_lib:*"];

/** A `ust:` probe. Throughout this back end, a tracepoint's name is the tracer's: `provider:event`. */
export class Pattern {
  readonly isWildcard: boolean;
  /** The pattern for the tracer, which has no `?`: a `*` takes its place. */
  readonly glob: string;
  /** Whether `glob` matches just what the probe does. */
  readonly isFaithful: boolean;
  /** What `glob` must leave out in any program. */
  readonly exclusions: readonly string[];
  /** Whether the probe could match a provider in the tracer's own library. */
  readonly concernsTracer: boolean;
  readonly globMatches: (name: string) => boolean;
  readonly matches: (name: string) => boolean;

  constructor(readonly probe: Probe & { provider: string; name: string }) {
    const text = `${probe.provider}:${probe.name}`;
    if (Buffer.byteLength(text) >= NAME_BYTES || /[\\\0]/.test(text)) {
      throw new HitctlError("BAD_PROBE", `'${probe.text.slice(0, 80)}' cannot name an LTTng-UST tracepoint`, {
        hint: `PROVIDER:EVENT has at most ${NAME_BYTES - 1} bytes, and no backslash`,
      });
    }
    this.isWildcard = hasWildcard(text);
    this.glob = text.replace(/[*?]+/g, "*");
    this.isFaithful = !text.includes("?");
    this.exclusions = hasWildcard(probe.provider) && !text.startsWith("lttng_ust_") ? BOOKKEEPING : [];
    this.concernsTracer = hasWildcard(probe.provider) || text.startsWith("lttng_ust_");
    this.globMatches = globMatcher(this.glob);
    const wanted = globMatcher(text);
    const unwanted = this.exclusions.map(globMatcher);
    this.matches = (name) => wanted(name) && !unwanted.some((matches) => matches(name));
  }
}

export const patternsOf = (probes: readonly Probe[]): Pattern[] =>
  [...new Map(probes.map((probe) => [probe.text, probe])).values()].flatMap((probe) =>
    probe.kind === "ust" ? new Pattern(probe) : [],
  );
