/** The dialects that hitctl speaks: what each does differently, and how a tracer's versions select one. */
import type { IoctlRequest } from "../ioctl.ts";
import { bytes, packed, packedUnion, u64, type InputOf } from "../layout.ts";
import { developmentCounterConf } from "./counter-structs.ts";
import type { DialectName } from "./dialect-names.ts";
import { io, requests } from "./requests.ts";
import { event, type eventNotifier, kprobe } from "./structs.ts";

export interface Version {
  major: number;
  minor: number;
}

/** A request whose argument is laid out differently from dialect to dialect. */
type RequestTaking<Input> = IoctlRequest & { argument: { encode(value: Input): Buffer } };

export interface Dialect {
  name: DialectName;
  arithmetic: { COUNTER_ARITHMETIC_MODULAR: number };
  bitness: { COUNTER_BITNESS_32: number; COUNTER_BITNESS_64: number };
  /** Gives a notifier group its error counter. */
  errorCounter: RequestTaking<InputOf<typeof developmentCounterConf>>;
  notifier: RequestTaking<InputOf<typeof eventNotifier>>;
  kretprobeNotifiers: boolean;
  /** Counter events are usable. 2.14 and 2.15 have them, but refuse text in keys and mix up the filters of rules. */
  counterEvents: boolean;
}

/** The kretprobe of 2020 had no `entryexit`. */
export const developmentKretprobe = packed(kprobe.members);
export const developmentEvent = packed({
  ...event.members,
  u: packedUnion({ ...event.members.u.members, kretprobe: developmentKretprobe }),
});
export const developmentNotifier = packed({ event: developmentEvent, error_counter_index: u64, padding: bytes(16) });

const development: Dialect = {
  name: "2020-dev",
  arithmetic: { COUNTER_ARITHMETIC_MODULAR: 1 },
  bitness: { COUNTER_BITNESS_32: 1, COUNTER_BITNESS_64: 2 },
  errorCounter: io.write(0x84, developmentCounterConf),
  notifier: io.write(0xb0, developmentNotifier),
  kretprobeNotifiers: false,
  counterEvents: false,
};

const released: Dialect = {
  name: "2.13",
  arithmetic: { COUNTER_ARITHMETIC_MODULAR: 0 },
  bitness: { COUNTER_BITNESS_32: 0, COUNTER_BITNESS_64: 1 },
  errorCounter: requests.COUNTER,
  notifier: requests.EVENT_NOTIFIER_CREATE,
  kretprobeNotifiers: false,
  counterEvents: false,
};

export const dialects = {
  "2020-dev": development,
  "2.13": released,
  "2.14": { ...released, name: "2.14", kretprobeNotifiers: true },
  "2.15": { ...released, name: "2.15", kretprobeNotifiers: true },
  "2.16": { ...released, name: "2.16", kretprobeNotifiers: true, counterEvents: true },
} satisfies Partial<Record<DialectName, Dialect>>;

/** Undefined for a tracer without notifiers, or with another major ABI. A later minor ABI only adds requests. */
export function dialectOf(tracer: Version, abi: Version): Dialect | undefined {
  if (tracer.major !== 2 || tracer.minor < 13 || abi.major !== 2 || abi.minor < 5) return undefined;
  if (abi.minor === 5) return dialects["2020-dev"];
  if (abi.minor === 6) return dialects["2.13"];
  if (abi.minor === 7) return dialects[tracer.minor <= 14 ? "2.14" : "2.15"];
  return dialects["2.16"];
}
