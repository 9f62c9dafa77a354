/** Decides which of the files that a command runs its probes mean, and what the result must say of the others. */
import { basename, resolve } from "node:path";
import { groupBy } from "../../../common/collections.ts";
import { errnoOf, HitctlError } from "../../../common/errors.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import { integerType, type IntegerType } from "../../../query/event.ts";
import { probesOf } from "../../../query/pairing.ts";
import { isUserProbe, type Probe } from "../../../query/probe.ts";
import type { Query } from "../../../query/query.ts";
import type { Target } from "../../../symbols/find-binary.ts";
import { isNamesake } from "../../../symbols/library-name.ts";
import {
  fileUnused,
  judgeFile,
  otherCopy,
  probedCode,
  type FileDoubt,
  type ProbedCode,
} from "../../../symbols/probed-code.ts";
import { identityAt } from "../../../symbols/running-code.ts";
import * as user from "../../../symbols/user-probes.ts";
import type { UserArgument, UserProbe, UserSite } from "../../../symbols/user-site.ts";
import type { Field } from "../hit.ts";
import { fileAt, type MappedCode, type ReachedFile } from "../patch/mapped-code.ts";
import type { TracedEvent } from "../planner.ts";

/** Past this many, the files of one kind of doubt are not named. */
const MAX_NAMED = 8;

function eventOf(probe: UserProbe, { name, provider, shortName, arguments: all, result }: UserSite): TracedEvent {
  const field = (name: string, source: Field["source"], { size, signed }: UserArgument): Field => ({
    name,
    source,
    type: integerType((size * 8) as IntegerType["bits"], signed),
    untyped: probe.kind !== "usdt",
  });
  const ret = result && field("ret", "ret", result);
  const args = all.map((argument, i) => ({ ...field(`arg${i}`, i, argument), needsStart: ret !== undefined }));
  return { name, provider, shortName, fields: ret ? [ret] : args, args, ret };
}

export function listUserEvents(probe: Probe, target: Target, notice: (line: string) => void): TracedEvent[] {
  const [{ sites, notices }] = user.listUserProbe(probe as UserProbe, target);
  notices.forEach(notice);
  return sites.map((site) => eventOf(probe as UserProbe, site));
}

interface Wanted {
  probe: UserProbe;
  /** By the key of each file. */
  targets: Map<string, user.UserTarget>;
  code: ProbedCode;
  /** Why no file has been found for it, so far. */
  failure?: unknown;
  hasRun?: boolean;
}

export interface Match {
  probe: UserProbe;
  sites: UserSite[];
}

export class FoundProbes {
  readonly notices: string[] = [];
  private readonly wanted: Wanted[];
  private readonly target: Target;
  private readonly events = new Map<string, TracedEvent>();
  private readonly awaited = new Set<TracedEvent>();
  private readonly doubts: (Caveat & { path?: string })[] = [];

  constructor(
    query: Query,
    readonly context: BackendContext,
  ) {
    this.target = { ...query, cacheDirectory: context.ownDirectory };
    const probes = probesOf(query).filter(isUserProbe);
    this.wanted = probes.map((probe) => this.lookUp(probe));
  }

  get probes(): UserProbe[] {
    return this.wanted.map(({ probe }) => probe);
  }

  /** For a file that has yet to come, one that stands for whatever it may have. */
  eventsOf({ text }: Probe): TracedEvent[] {
    const { probe, targets } = this.wanted.find((one) => one.probe.text === text) as Wanted;
    if (targets.size > 0)
      return [...targets.values()].flatMap(({ sites }) => sites.map((one) => this.eventOf(probe, one)));
    const event = eventOf(probe, user.awaitedSite(probe));
    this.awaited.add(event);
    return [event];
  }

  /** Whether having no hit of the event would not show that there was none. */
  mayBeUnprobed(event: TracedEvent): boolean {
    const isOwn = this.wanted.some(({ probe }) => event.name.startsWith(`${probe.kind}:`));
    return this.awaited.has(event) || (isOwn && this.doubts.some(({ code }) => code === "not_placed"));
  }

  /** The sites of one marker may differ in the types of their arguments. */
  eventOf(probe: UserProbe, site: UserSite): TracedEvent {
    const key = `${site.name} ${site.arguments.map(({ size, signed }) => (signed ? -size : size)).join()}`;
    const event = this.events.get(key) ?? eventOf(probe, site);
    this.events.set(key, event);
    return event;
  }

  /** Asked once for each file that the command runs. `file` is undefined if hitctl cannot open it. */
  matchesIn({ path, pid }: MappedCode, file: ReachedFile | undefined): Match[] {
    const matches = this.wanted.flatMap((wanted): Match[] => {
      const target = file && (wanted.targets.get(file.key) ?? this.lateTarget(wanted, file, path, pid));
      wanted.hasRun ||= target !== undefined;
      return target ? [{ probe: wanted.probe, sites: target.sites }] : [];
    });
    // A deleted file's inode may have been given to this one.
    const id = matches.length > 0 ? file?.identity : undefined;
    const codes = this.wanted.map(({ code }) => code);
    for (const doubt of judgeFile(codes, { id, path, open: () => file?.path })) this.doubt(doubt);
    return matches;
  }

  doubt(doubt: FileDoubt): void {
    if (!this.doubts.some(({ code, path }) => code === doubt.code && path === doubt.path)) this.doubts.push(doubt);
  }

  /** Throws if a file that was waited for never came. */
  checkAwaited(): void {
    for (const { targets, failure } of this.wanted) if (targets.size === 0) throw failure;
  }

  caveats(): Caveat[] {
    const all = this.wanted.flatMap(({ targets }) => [...targets.values()].flatMap(({ caveats = [] }) => caveats));
    const named = [...groupBy(this.doubts, ({ code }) => code).values()].flatMap((same) => same.slice(0, MAX_NAMED));
    const unused = this.wanted.flatMap(({ hasRun, targets }) => (hasRun ? [] : [...targets.values()].slice(0, 1)));
    return [
      ...all,
      ...named.map(({ code, message }) => ({ code, message })),
      ...unused.map(({ path }) => fileUnused(path)),
    ];
  }

  private lookUp(probe: UserProbe): Wanted {
    const wanted: Wanted = { probe, targets: new Map(), code: probedCode(probe, []) };
    try {
      for (const target of user.resolveUserProbe(probe, this.target)) {
        this.add(wanted, fileAt(target.path)?.key ?? "", target);
        this.notices.push(...user.plainNotices(target));
      }
    } catch (error) {
      if (!user.mayComeLater(probe, this.target, error)) throw error;
      wanted.failure = error;
      this.notices.push(user.awaitingNotice(probe, error));
    }
    return wanted;
  }

  private add(wanted: Wanted, key: string, target: user.UserTarget): void {
    const { files } = wanted.code;
    wanted.targets.set(key, target);
    wanted.code = probedCode(wanted.probe, [...wanted.targets.values()]);
    wanted.code.files.push(...files);
  }

  /** A probe that gives a path means a new file at that path, but no other of the same name. */
  private lateTarget(wanted: Wanted, file: ReachedFile, seenAs: string, pid: number): user.UserTarget | undefined {
    const { probe, code } = wanted;
    const isMeant = probe.path.includes("/")
      ? identityAt(resolve(this.target.directory, probe.path)) === file.identity
      : isNamesake(code.names, basename(seenAs));
    if (!isMeant) return undefined;
    try {
      const target = user.resolveInFile(probe, file.path, { ...this.target, pid });
      this.add(wanted, file.key, target);
      return target;
    } catch (error) {
      // The command is running by now, so a failure costs the result its exactness, and not the run.
      if (!(error instanceof HitctlError) && errnoOf(error) === undefined) throw error;
      wanted.failure = error;
      this.doubt(otherCopy(code, seenAs, `which cannot be probed: ${(error as Error).message}`));
      return undefined;
    }
  }
}
