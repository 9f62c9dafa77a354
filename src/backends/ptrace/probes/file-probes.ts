/** What goes where in one probed file, for every process that loads it. */
import { PF_W, SegmentType } from "../../../abi/elf.ts";
import { endOf, JUMP_BYTES, SHORT_JUMP_BYTES, type Moved } from "../../../abi/x86-patches.ts";
import { announceOnce } from "../../../common/announce.ts";
import { lateEntryCaveats } from "../../../counting/caveats.ts";
import { CodeFindings } from "../../../symbols/code-findings.ts";
import { detoursAt, type Detour } from "../../../symbols/code/detours.ts";
import { FileCode } from "../../../symbols/code/file-code.ts";
import { symbolsWithDebug } from "../../../symbols/debug-file.ts";
import { hasTextRelocations } from "../../../symbols/elf-tables.ts";
import type { ElfFile, ElfSegment } from "../../../symbols/elf.ts";
import { isFunction } from "../../../symbols/function-matches.ts";
import { notPlaced } from "../../../symbols/probed-code.ts";
import type { UserSite } from "../../../symbols/user-site.ts";
import { listOf } from "../../../common/text.ts";
import { SharedCounters } from "../patch/room.ts";
import type { HitPlan, Planner, Totals } from "../planner.ts";
import type { FoundProbes, Match } from "./found.ts";
import { BREAKPOINT, canStepOver, stepRoomOf, type StepRoom } from "./step-over.ts";

/** One event's use of an instruction. */
export interface Hook {
  site: UserSite;
  plans: HitPlan[];
  /** Of a return probe: its function's address in the file. */
  function: number;
  /** It only keeps the time and arguments for a return. */
  isEntry?: true;
}

export interface Site {
  /** In the file. */
  address: number;
  /** Of its stub and its counter. */
  index: number;
  hooks: Hook[];
  /** What its stub runs. Empty in a file that gets none. */
  moved: Moved[];
  /** Whether a jump to its stub can count its hits. */
  isTallied: boolean;
  /** Where the code begins that the jump, or else a breakpoint, is written over. Before `address` is padding. */
  start: number;
  original: Buffer;
}

export interface ProbeSettings {
  found: FoundProbes;
  planner: Planner;
  totals: Totals | undefined;
  patches: boolean;
  /** Whom the command runs as, under `--user`. */
  uid: number | undefined;
}

function addressAt(segments: readonly ElfSegment[], place: number, flags = 0): number {
  const segment = segments.find(
    (one) =>
      one.type === SegmentType.LOAD &&
      (one.flags & flags) === flags &&
      place - one.offset < one.filesz &&
      place >= one.offset,
  );
  return Number(segment?.vaddr) + place - Number(segment?.offset);
}

/** By address. An instruction that two probes of one kind match counts once, under the first one's name. */
function hooksIn(elf: ElfFile, matches: readonly Match[], { found, planner }: ProbeSettings): Map<number, Hook[]> {
  const hooks = new Map<number, Map<string, Hook>>();
  const hookAt = (address: number, key: string, hook: Hook): Hook => {
    const here = hooks.get(address) ?? new Map<string, Hook>();
    hooks.set(address, here.set(key, here.get(key) ?? hook));
    return here.get(key) as Hook;
  };
  const { probes, since } = planner.query;
  const looping: string[] = [];
  for (const isStart of [false, true]) {
    const own = matches.filter(({ probe }) =>
      (isStart ? [since?.probe] : probes).some((one) => one?.text === probe.text),
    );
    for (const { probe, site } of own.flatMap(({ probe, sites }) => sites.map((site) => ({ probe, site })))) {
      const { exit, entry, offset } = site;
      const [address, event] = [addressAt(elf.segments, offset), found.eventOf(probe, site)];
      const plan = isStart ? planner.start(event) : planner.end(event);
      const key = exit ? `${exit.role} ${exit.toEntry}` : probe.kind === "usdt" ? `usdt ${site.shortName}` : "";
      const hook = hookAt(address, key, { site, plans: [], function: address + (exit?.toEntry ?? 0) });
      if (!hook.plans.some((known) => known.isStart === isStart)) hook.plans.push(plan);
      else if (hook.site.name !== site.name)
        announceOnce(`${site.name} is the same code as ${hook.site.name}, and counts as that`);
      if (!plan.needsEntry || !entry) continue;
      hookAt(addressAt(elf.segments, entry.offset), `entry ${hook.function}`, { ...hook, plans: [], isEntry: true });
      if (entry.loops) looping.push(site.shortName);
    }
  }
  for (const caveat of lateEntryCaveats([...new Set(looping)], elf.path)) found.doubt({ ...caveat, path: elf.path });
  // A function's first instruction may also be its last.
  const rank = ({ isEntry, site: { exit } }: Hook): number => (isEntry || !exit ? 0 : exit.role === "entry" ? 1 : 2);
  return new Map([...hooks].map(([address, here]) => [address, [...here.values()].sort((a, b) => rank(a) - rank(b))]));
}

function detoursIn(code: FileCode, addresses: number[], { found }: ProbeSettings): Detour[] {
  const { elf } = code;
  return new CodeFindings<Detour>(found.context.ownDirectory, "detours", elf).at(
    addresses,
    (missing) => detoursAt(new FileCode(elf, symbolsWithDebug(elf).symbols.filter(isFunction)), missing),
    ({ moved }) =>
      moved.every((one) => code.bytes({ start: one.address, end: endOf(one) }).toString("hex") === one.bytes),
  );
}

export class FileProbes {
  readonly segments: readonly ElfSegment[];
  readonly stepRoom: StepRoom;
  /** In the order of their addresses. */
  readonly sites: Site[] = [];
  readonly byAddress = new Map<number, Site>();
  /** Those that begin in padding, by their starts. */
  readonly byHop = new Map<number, Site>();
  /** Their addresses in the file. */
  readonly semaphores: number[];
  /** Without stubs, a thread is stepped over each breakpoint. */
  readonly hasStubs: boolean;
  readonly counters: SharedCounters | undefined;

  constructor(
    elf: ElfFile,
    matches: readonly Match[],
    private readonly settings: ProbeSettings,
  ) {
    const { found, totals, patches } = settings;
    const hooks = hooksIn(elf, matches, settings);
    const addresses = [...hooks.keys()].sort((a, b) => a - b);
    const code = new FileCode(elf, []);
    this.segments = elf.segments;
    this.stepRoom = stepRoomOf(elf);
    // The loader would change an instruction after it has been copied.
    this.hasStubs = patches && elf.bits === 64 && !hasTextRelocations(elf);
    const detours = this.hasStubs ? detoursIn(code, addresses, settings) : [];
    // A return probe may need a breakpoint in any caller, where a jump would be in its way.
    const mayJump = found.probes.every(({ kind }) => kind !== "uretprobe");
    const unmovable: string[] = [];
    addresses.forEach((address, i) => {
      const [here, { moved = [], takesJump = false, hop } = {}] = [hooks.get(address) as Hook[], detours[i]];
      if (this.hasStubs ? moved.length === 0 : !canStepOver(code, address))
        return void unmovable.push(here[0]?.site.shortName ?? "");
      const jumpEnd = address + (hop === undefined ? JUMP_BYTES : SHORT_JUMP_BYTES);
      const isAlone =
        (addresses[i + 1] ?? Infinity) >= jumpEnd && (addresses[i - 1] ?? -Infinity) + JUMP_BYTES <= (hop ?? Infinity);
      const isTallied =
        mayJump && takesJump && isAlone && here.every(({ plans }) => plans.every((plan) => totals?.takesTotalOf(plan)));
      const [start, end] = isTallied
        ? [hop ?? address, Math.max(jumpEnd, endOf(moved.at(-1) as Moved))]
        : [address, address + BREAKPOINT.length];
      const site = {
        address,
        index: this.sites.length,
        hooks: here,
        moved,
        isTallied,
        start,
        original: code.bytes({ start, end }),
      };
      this.sites.push(site);
      this.byAddress.set(address, site);
      if (start < address) this.byHop.set(start, site);
    });
    if (unmovable.length > 0)
      found.doubt(notPlaced(elf.path, `the first instruction of ${listOf(unmovable)} cannot run in another place`));
    this.counters = this.sites.some(({ isTallied }) => isTallied)
      ? SharedCounters.create(this.sites.length, settings.uid)
      : undefined;
    const places = matches.flatMap(({ sites }) => sites.flatMap(({ semaphoreOffset }) => semaphoreOffset ?? []));
    this.semaphores = [...new Set(places)].map((place) => addressAt(elf.segments, place, PF_W)).filter(Number.isFinite);
  }

  /** Once the command has ended. */
  collect(): void {
    for (const { index, hooks } of this.sites) {
      const hits = this.counters?.read(index) ?? 0n;
      if (hits !== 0n) for (const plan of hooks.flatMap(({ plans }) => plans)) this.settings.totals?.add(plan, hits);
    }
  }
}
