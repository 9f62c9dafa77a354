/** The daemon of named counters and notifiers. It listens for as long as there is one. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Caveat } from "../../../counting/caveats.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import type { Attached } from "../../../counting/counter.ts";
import { HitctlError } from "../../../common/errors.ts";
import { didYouMean, nearNames } from "../../../common/suggest.ts";
import { catalogOfProcess } from "./catalog.ts";
import { Daemon } from "./daemon.ts";
import type { Subject } from "./expressions.ts";
import { msSince, type Peer } from "./peer.ts";
import { Sockets } from "./sockets.ts";
import { defaultVenue, ownUid, processesAt, wakePrograms, type Venue } from "./venue.ts";
import type { Subscription, Watcher } from "./watcher.ts";

/** How long a change waits for a program. One that has lost a daemon before may sleep 5 s when it is woken. */
export const PATIENCE_MS = 7000;
/** A process that has loaded the tracer has started its threads by this age. */
const STARTING_MS = 1000;
const POLL_MS = 10;

/** A running process with tracepoints that a subscription is, or may be, about. */
interface Candidate {
  peer: Peer;
  names: string[];
}

export class Station {
  private open: { sockets: Sockets; daemon: Daemon } | undefined;
  private awake: Cleanup | undefined;
  private chosenVenue: Venue | undefined;

  constructor(private readonly notice: (message: string) => void) {}

  private get venue(): Venue {
    return (this.chosenVenue ??= defaultVenue());
  }

  /**
   * Adds `subscription` to `watcher`, and returns when the programs that run now count for it. `check` throws if an
   * expression does not fit one of their tracepoints, and nothing has changed then.
   */
  async subscribe(
    watcher: Watcher,
    subscription: Subscription,
    check: (subject: Subject, sharesIds: boolean) => void,
  ): Promise<Attached> {
    const daemon = this.listen(watcher);
    const known = new Set<string>();
    const candidates = processesAt(this.venue).flatMap((peer): Candidate[] => {
      if (!subscription.covers(peer)) return [];
      const { catalog, complete } = catalogOfProcess(peer.pid);
      for (const name of catalog.keys()) known.add(name);
      const names = [...catalog.keys()].filter((name) => subscription.matches(name));
      for (const name of names) check({ name, fields: catalog.get(name)?.fields }, peer.sharesIds());
      return names.length > 0 || !complete ? [{ peer, names }] : [];
    });
    const deadline = performance.now() + PATIENCE_MS;
    watcher.subscriptions = [...watcher.subscriptions, subscription];
    this.awake?.close();
    const awake = (this.awake = wakePrograms(this.venue));
    await this.awaitRegistration(daemon, candidates, deadline);
    // Those that were not waited for may load a matching library later, so they too must get to see the call.
    setTimeout(() => awake.close(), STARTING_MS).unref();
    const notices = await this.apply(watcher, deadline);
    subscription.settled = true;
    for (const { peer } of candidates) {
      const isMissing = (): boolean => !isRegistered(daemon, peer) && peer.isRunning;
      if (!isMissing()) continue;
      const reason = daemon.dropped.get(peer.id) ?? whyAbsent(peer);
      watcher.missed(peer, reason, isMissing);
      notices.push(`${peer.label} is not counted: ${reason}`);
    }
    const matched = new Set(candidates.flatMap(({ names }) => names));
    return { events: matched.size || undefined, notices: [...notices, ...unmatched(subscription, known)] };
  }

  async unsubscribe(watcher: Watcher, subscriptions: readonly Subscription[]): Promise<void> {
    watcher.subscriptions = watcher.subscriptions.filter((one) => !subscriptions.includes(one));
    await this.apply(watcher, performance.now() + PATIENCE_MS);
  }

  /** Closes `watcher` when every program has let go of it, and the sockets with the last watcher. */
  dismiss(watcher: Watcher): void {
    const daemon = this.open?.daemon;
    watcher.subscriptions = [];
    daemon?.watchers.delete(watcher);
    if (daemon?.watchers.size === 0) this.close();
    void Promise.all([...(daemon?.programs ?? [])].map((program) => program.sync(watcher))).then(() => watcher.close());
  }

  /** Notes the names that running programs have loaded since they started, for the programs to come. */
  learnNames(watcher: Watcher): void {
    for (const { application } of this.open?.daemon.programs ?? []) {
      for (const [name, { hasProvider, takesCounterEvents }] of catalogOfProcess(application.peer.pid).catalog) {
        const isWanted = hasProvider && !takesCounterEvents && watcher.subscriptions.some((one) => one.matches(name));
        if (isWanted && !watcher.seen.has(name)) watcher.learnt.add(name);
      }
    }
  }

  caveats(watcher: Watcher): Caveat[] {
    const [path] = this.open?.daemon.watchers.has(watcher) ? this.open.sockets.replaced() : [];
    if (path === undefined) return [];
    const message = `${path} was replaced or removed, so programs that have started since are not counted`;
    return [{ code: "socket_replaced", message }];
  }

  close(): void {
    this.awake?.close();
    this.open?.daemon.close();
    this.open?.sockets.close();
    this.open = undefined;
  }

  private listen(watcher: Watcher): Daemon {
    const [replaced] = this.open?.sockets.replaced() ?? [];
    if (replaced !== undefined) {
      throw new HitctlError("IN_USE", `another daemon has replaced or removed ${replaced}`, {
        hint: "stop that daemon, read what you need, then run hitctl holder stop and start again",
      });
    }
    if (!this.open) {
      const forAllUsers = this.venue.home === undefined;
      const sockets = new Sockets(this.venue.folder, forAllUsers);
      const objection = ({ uid }: Peer): string | undefined =>
        forAllUsers || uid === ownUid() ? undefined : `it runs as user ${uid}, and this socket is user ${ownUid()}'s`;
      this.open = { sockets, daemon: new Daemon(sockets.listeners, objection, this.notice) };
    }
    this.open.daemon.watchers.add(watcher);
    return this.open.daemon;
  }

  private async awaitRegistration(daemon: Daemon, candidates: Candidate[], deadline: number): Promise<void> {
    const mayCome = ({ peer }: Candidate): boolean =>
      !isRegistered(daemon, peer) &&
      !daemon.dropped.has(peer.id) &&
      peer.isRunning &&
      (peer.hasTracerThread() || msSince(peer.startTicks ?? 0) < STARTING_MS);
    // The first pause gives those that /proc does not show their chance to wake.
    do await sleep(POLL_MS);
    while (candidates.some(mayCome) && performance.now() < deadline);
  }

  /** Returns a notice for each program that did not answer in time. It gets the change when it does. */
  private async apply(watcher: Watcher, deadline: number): Promise<string[]> {
    const programs = [...(this.open?.daemon.programs ?? [])];
    const pending = new Set(programs);
    const answers = programs.map(async (program) => {
      const answer = program.sync(watcher).then(() => pending.delete(program));
      // Forked children keep the sockets of a program that has ended, but have no thread to answer on them.
      const { peer } = program.application;
      await (peer.startTicks === undefined || peer.isRunning ? answer : pending.delete(program));
    });
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise(
      (resolve) => (timer = setTimeout(resolve, Math.max(deadline - performance.now(), STARTING_MS))),
    );
    await Promise.race([Promise.all(answers), timeout]);
    clearTimeout(timer);
    return [...pending].flatMap((program) => {
      const { peer } = program.application;
      if (!watcher.subscriptions.some((one) => !one.settled && one.covers(peer))) return [];
      watcher.missed(peer, "it did not answer in time", () => pending.has(program));
      return [`${peer.label} did not answer in time`];
    });
  }
}

const isRegistered = ({ programs }: Daemon, peer: Peer): boolean =>
  [...programs].some(({ application, isRegistered }) => isRegistered && application.peer.pid === peer.pid);

const whyAbsent = (peer: Peer): string =>
  peer.hasTracerThread()
    ? "it did not register in time"
    : "it was forked without liblttng-ust-fork.so.1 preloaded, so it takes no commands";

function unmatched({ patterns }: Subscription, known: ReadonlySet<string>): string[] {
  return patterns.flatMap(({ matches, glob, probe }) => {
    if ([...known].some(matches)) return [];
    const near = nearNames(glob, known).map((name) => `ust:${name}`);
    return [`no running program has ${probe.text}; ${didYouMean(near)}programs that start later are counted`];
  });
}
