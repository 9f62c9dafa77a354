/** The processor's own events, in perf(1)'s spellings: `r11`, `cpu_cycles`, `PMU/cpu_cycles/` and `PMU/event=0x11/`. */
import { findEvent, rawCodeIn, type EventCode, type PerfEvent } from "../abi/perf-event-names.ts";
import { HitctlError } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import { listOf } from "../common/text.ts";
import { onlineCpus, parseRanges } from "../sys/kernel/cpus.ts";
import { readPmus, type CorePmu, type Pmus } from "../sys/perf/pmus.ts";

const configWords = ["config", "config1", "config2"] as const;
type ConfigWord = (typeof configWords)[number];

/** Where a term goes. Its lowest bit is the first of `bits`. */
interface Field {
  word: ConfigWord;
  bits: number[];
}

const badEvent = (name: string, problem: string, hint: string): HitctlError =>
  new HitctlError("BAD_PROBE", `the event ${name} ${problem}`, { hint });

function fieldOf({ formats }: CorePmu, term: string): Field | undefined {
  const [first, ranges = "0-63"] = (formats.get(term) ?? term).split(":");
  const word = configWords.find((known) => known === first);
  return word && { word, bits: parseRanges(ranges) };
}

const scatter = (value: bigint, bits: readonly number[]): bigint =>
  bits.reduce((word, bit, i) => word | (((value >> BigInt(i)) & 1n) << BigInt(bit)), 0n);

/** The kernel would drop these bits of `config` unasked, and count some other event. */
function strayBits(pmu: CorePmu, config: bigint): bigint {
  const fields = [...pmu.formats.keys()].flatMap((term) => fieldOf(pmu, term) ?? []);
  const used = fields.flatMap(({ word, bits }) => (word === "config" ? bits : []));
  return used.length > 0 ? config & ~scatter(-1n, used) : 0n;
}

/** Each term's value, with the terms of a named event in its place. A later term replaces an earlier one. */
function valuesOf(pmu: CorePmu, terms: string): Map<string, string> {
  const expanded = terms.split(",").flatMap((term) => (pmu.events.get(term) ?? term).split(","));
  return new Map(
    expanded.map((term) => {
      const raw = rawCodeIn(term);
      const [, key = "", value = "1"] = /^([^=]*)(?:=(.*))?$/s.exec(term) ?? [];
      return raw === undefined ? [key, value] : ["config", String(raw)];
    }),
  );
}

function encode(pmu: CorePmu, terms: string, name: string): EventCode {
  const code = { type: pmu.type, config: 0n, config1: 0n, config2: 0n };
  const known = `${pmu.name} has the terms ${[...pmu.formats.keys()].filter((key) => fieldOf(pmu, key)).join(", ")}`;
  if (terms.split(",").filter((term) => pmu.events.has(term)).length > 1)
    throw badEvent(name, "names several events", "give each its own -e");
  for (const [term, text] of valuesOf(pmu, terms)) {
    const field = fieldOf(pmu, term);
    if (!field) {
      const near = didYouMean(nearNames(term, [...pmu.events.keys(), ...pmu.formats.keys()]));
      throw badEvent(name, `has the unknown part '${term}'`, `${near}${known}; hitctl list 'perf:*' shows its events`);
    }
    const most = 2n ** BigInt(field.bits.length) - 1n;
    if (!/^(0x[0-9a-f]+|\d+)$/i.test(text) || BigInt(text) > most) {
      const hint = `write ${term}=N between the slashes, with N from 0 to 0x${most.toString(16)}`;
      throw badEvent(name, `needs a number of at most ${field.bits.length} bits for ${term}`, hint);
    }
    code[field.word] = (code[field.word] & ~scatter(-1n, field.bits)) | scatter(BigInt(text), field.bits);
  }
  const stray = strayBits(pmu, code.config);
  if (stray === 0n) return code;
  throw badEvent(name, `sets bits that mean nothing here (0x${stray.toString(16)})`, `leave them out; ${known}`);
}

export class PmuEvents {
  constructor(
    private readonly pmus: Pmus = readPmus(),
    private readonly online: readonly number[] = onlineCpus(),
  ) {}

  /** Those that every kind of core has, unless a generic event has the name; then the rest, as `PMU/NAME/`. */
  names(): string[] {
    const { cores } = this.pmus;
    const isCommon = (name: string): boolean => cores.every(({ events }) => events.has(name));
    const common = [...(cores[0]?.events.keys() ?? [])].filter((name) => isCommon(name) && !findEvent(name));
    return [...common, ...this.fullNames((name) => !isCommon(name))];
  }

  fullNames(isWanted: (name: string) => boolean = () => true): string[] {
    return this.pmus.cores.flatMap((pmu) =>
      [...pmu.events.keys()].filter(isWanted).map((name) => `${pmu.name}/${name}/`),
    );
  }

  /** Leaves out an event that needs more than its name. */
  complete(names: readonly string[]): PerfEvent[] {
    return names.flatMap((name) => {
      try {
        return this.find(name) ?? [];
      } catch (error) {
        if (error instanceof HitctlError) return [];
        throw error;
      }
    });
  }

  /** Undefined for a plain name that no unit has. Throws if `name` is malformed, or could not be counted rightly. */
  find(name: string): PerfEvent | undefined {
    if (name.includes("/")) return this.findInUnit(name);
    const { cores } = this.pmus;
    const owners = cores.filter(({ events }) => events.has(name));
    if (owners.length > 0) return this.eventOn(owners, name, name);
    if (rawCodeIn(name) === undefined) return undefined;
    if (cores.length === 1) return this.eventOn(cores, name, name);
    if (cores.length === 0) throw noCounters(name);
    throw new HitctlError("UNSUPPORTED", `${name} may mean another event on each of this machine's kinds of core`, {
      hint: `name the kind: ${cores.map((pmu) => `${pmu.name}/${name}/`).join(" or ")}`,
    });
  }

  private findInUnit(name: string): PerfEvent {
    const { cores, others } = this.pmus;
    const [, unit = "", terms] = /^([^/]+)\/([^/]+)\/$/.exec(name) ?? [];
    if (terms === undefined) {
      const hint = "write PMU/NAME/ or PMU/TERM=VALUE,.../; in hitctl tprof, the modes :u and :k may follow";
      throw badEvent(name, "is not well formed", hint);
    }
    const pmu = cores.find((core) => core.name === unit);
    if (pmu) return this.eventOn([pmu], terms, name);
    if (others.includes(unit)) {
      throw new HitctlError("UNSUPPORTED", `${unit} is not the PMU of a core, and hitctl counts only those`, {
        hint: "perf stat -a counts uncore and other units, for the whole machine",
      });
    }
    if (cores.length === 0) throw noCounters(name);
    throw new HitctlError("NO_SUCH_PROBE", `this machine has no PMU called '${unit}'`, {
      hint: `write ${listOf(cores.map((core) => `${core.name}/${terms}/`))}`,
    });
  }

  private eventOn(owners: CorePmu[], terms: string, name: string): PerfEvent {
    const parts = owners.map((pmu) => ({ cpus: pmu.cpus ?? this.online, code: encode(pmu, terms, name) }));
    const byCpu = new Map(parts.flatMap(({ cpus, code }) => cpus.map((cpu) => [cpu, code] as const)));
    const [first] = byCpu.values();
    if (!first) {
      throw new HitctlError("UNSUPPORTED", `every CPU that has ${name} is offline`, { hint: "bring one online" });
    }
    const isPartial = this.online.some((cpu) => !byCpu.has(cpu));
    const isCoded = !terms.split(",").some((term) => owners[0]?.events.has(term));
    return { name, ...first, isCoded, ...((isPartial || this.pmus.cores.length > 1) && { byCpu, isPartial }) };
  }
}

const noCounters = (name: string): HitctlError =>
  new HitctlError("NO_SUCH_PROBE", `this machine has no hardware counters for ${name}`, {
    hint: "virtual machines often lack them; cpu-clock works everywhere",
  });

/** A generic event, or one of this processor's. */
export const eventNamed = (name: string): PerfEvent | undefined => findEvent(name) ?? new PmuEvents().find(name);
