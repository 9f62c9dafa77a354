import { HitctlError } from "../common/errors.ts";
import type { EventSpec, Modes } from "./sampler.ts";

const FORM = "write NAME[:uk][,SCALE] or NAME[:uk][,=PERIOD], such as cpu-clock:u,0.5";
const MAX_LENGTH = 256;
const FIXED_POINT_ONE = 2 ** 32;
const MAX_PERIOD = 2n ** 63n - 1n;

const badEvent = (text: string, problem: string): HitctlError =>
  new HitctlError("USAGE", `event '${text}' ${problem}`, { hint: FORM });

function parseModes(letters: string, text: string): Modes {
  if (letters === "") throw badEvent(text, "has a colon, but neither u nor k after it");
  if (!/^[uk]+$/.test(letters)) throw badEvent(text, "has a mode other than u (user) and k (kernel)");
  return { user: letters.includes("u"), kernel: letters.includes("k") };
}

function parseRate(rate: string, text: string): EventSpec["rate"] {
  if (rate.startsWith("=")) {
    const digits = rate.slice(1);
    if (!/^(0x[0-9a-f]+|0[0-7]*|[1-9]\d*)$/i.test(digits)) throw badEvent(text, "has a period that is no whole number");
    const period = BigInt(digits.replace(/^0(?=\d)/, "0o"));
    if (period < 1n || period > MAX_PERIOD) throw badEvent(text, "has a period outside 1 to 2^63 - 1");
    return { period };
  }
  if (!/^(0x[0-9a-f]+|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)$/i.test(rate)) {
    throw badEvent(text, /:[uk]/.test(rate) ? "has its modes after its scale" : "has a scale that is no number");
  }
  const scale = Number(rate);
  if (scale < 1e-9 || scale > FIXED_POINT_ONE) throw badEvent(text, "has a scale outside 1e-9 to 2^32");
  return { factor: BigInt(Math.floor(FIXED_POINT_ONE / scale)) };
}

/** Parses an `-e` of the profiler, in the syntax of NetBSD's tprof(8). */
export function parseEventSpec(text: string): EventSpec {
  if (text.length > MAX_LENGTH) {
    throw new HitctlError("LIMIT_EXCEEDED", `an event may have at most ${MAX_LENGTH} characters`, { hint: FORM });
  }
  // `run` and `counter` spell the same events with this prefix. A name has commas only as in `PMU/TERM,TERM/`.
  const [, name, letters, rate] = /^(?:perf:)?(\w+\/[^/:]*\/\w*|[^:,]+)(?::([^,]*))?(?:,(.*))?$/s.exec(text) ?? [];
  if (name === undefined) throw badEvent(text, "has no name");
  const spec: EventSpec = { name };
  if (letters !== undefined) spec.modes = parseModes(letters, text);
  if (rate !== undefined) spec.rate = parseRate(rate, text);
  return spec;
}

/** As on NetBSD, a busy CPU gives about this many samples a second unless an event has a rate. */
export const SAMPLES_PER_SECOND = 10_000;

/** The event at the frequency of -F. */
export function atFrequency(spec: EventSpec, hertz: number): EventSpec {
  const factor = (BigInt(SAMPLES_PER_SECOND) << 32n) / BigInt(hertz);
  if (spec.rate === undefined) return { ...spec, rate: { factor, hertz } };
  throw new HitctlError("USAGE", `-F cannot go with the scale or period of ${spec.name}`, { hint: "give one of them" });
}

/** The events per sample that `rate` makes of an event's default period, rounded as NetBSD's driver does. */
export function periodOf(rate: EventSpec["rate"], defaultPeriod: bigint): bigint {
  if (rate === undefined) return defaultPeriod;
  if ("period" in rate) return rate.period;
  const period = (defaultPeriod * rate.factor) >> 32n;
  return period > 0n ? period : 1n;
}
