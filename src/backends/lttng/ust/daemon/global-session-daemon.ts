/** The session daemon of named counters and notifiers. It listens in the run directory while any of them exists. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Cleanup } from "../../../../common/cleanup.ts";
import type { Attached } from "../../../../counting/counter.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { didYouMean, nearNames } from "../../../../common/suggest.ts";
import { catalogOfProcess } from "../tracepoints/catalog.ts";
import { SessionDaemon } from "./session-daemon.ts";
import { msSince, type Peer } from "../protocol/peer.ts";
import { Sockets } from "../protocol/sockets.ts";
import {
  defaultRunDirectory,
  ownUid,
  processesAt,
  wakePrograms,
  type RunDirectory,
} from "../protocol/run-directory.ts";
import type { UstObject } from "../objects/ust-object.ts";
import { ActiveRule } from "../objects/active-rule.ts";

/** How long a change waits for an application. A tracer that has lost a daemon before may sleep 5 s when woken. */
export const PATIENCE_MS = 7000;
/** A process that has loaded the tracer has started its threads by this age. */
const STARTING_MS = 1000;
const POLL_MS = 10;

/** A running process with tracepoints that a rule matches, or whose tracepoints could not all be read. */
interface Candidate {
  peer: Peer;
  names: string[];
}

export class GlobalSessionDaemon {
  private open: { sockets: Sockets; daemon: SessionDaemon } | undefined;
  private awake: Cleanup | undefined;
  private chosenDirectory: RunDirectory | undefined;

  constructor(private readonly notice: (message: string) => void) {}

  private get directory(): RunDirectory {
    return (this.chosenDirectory ??= defaultRunDirectory());
  }

  /**
   * Adds `rule` to `object`, and returns when the running applications count for it. With `isNew`, an expression that
   * does not fit one of their tracepoints is an error, and nothing has changed then.
   */
  async activate(object: UstObject, rule: ActiveRule, isNew: boolean): Promise<Attached> {
    const daemon = this.listen(object);
    const known = new Set<string>();
    const candidates = processesAt(this.directory).flatMap((peer): Candidate[] => {
      if (!rule.covers(peer)) return [];
      const { catalog, complete } = catalogOfProcess(peer.pid);
      for (const name of catalog.keys()) known.add(name);
      const names = [...catalog.keys()].filter((name) => rule.matches(name));
      for (const name of isNew ? names : []) rule.check({ name, fields: catalog.get(name)?.fields }, peer.sharesIds());
      return names.length > 0 || !complete ? [{ peer, names }] : [];
    });
    const deadline = performance.now() + PATIENCE_MS;
    object.rules = [...object.rules, rule];
    this.awake?.close();
    const awake = (this.awake = wakePrograms(this.directory));
    await this.awaitRegistration(daemon, candidates, deadline);
    // The wake-up stays on a little longer for the applications that match nothing yet: they may load a library later.
    setTimeout(() => awake.close(), STARTING_MS).unref();
    const notices = await this.apply(object, deadline);
    rule.settled = true;
    for (const { peer } of candidates) {
      const isMissing = (): boolean => !isRegistered(daemon, peer) && peer.isRunning;
      if (!isMissing()) continue;
      const reason = daemon.dropped.get(peer.id) ?? whyAbsent(peer);
      object.missed(peer, reason, { stillHolds: isMissing });
      notices.push(`${peer.label} is not counted: ${reason}`);
    }
    const matched = new Set(candidates.flatMap(({ names }) => names));
    return { events: matched.size || undefined, notices: [...notices, ...unmatched(rule, known)] };
  }

  async deactivate(object: UstObject, rules: readonly ActiveRule[]): Promise<void> {
    if (!rules.some((rule) => object.rules.includes(rule))) return;
    object.rules = object.rules.filter((one) => !rules.includes(one));
    await this.apply(object, performance.now() + PATIENCE_MS);
    object.retireUnused();
  }

  /** Closes `object` once every application has removed it. The sockets close with the last object. */
  remove(object: UstObject): void {
    const daemon = this.open?.daemon;
    object.rules = [];
    daemon?.objects.delete(object);
    if (daemon?.objects.size === 0) this.close();
    void Promise.all([...(daemon?.apps ?? [])].map((app) => app.sync(object))).then(() => object.close());
  }

  /** Notes the names that running programs have loaded since they started, for the programs to come. */
  learnNames(object: UstObject): void {
    for (const { connection } of this.open?.daemon.apps ?? []) {
      for (const [name, { hasProvider, takesCounterEvents }] of catalogOfProcess(connection.peer.pid).catalog) {
        const isWanted = hasProvider && !takesCounterEvents && object.rules.some((one) => one.matches(name));
        if (isWanted && !object.seen.has(name)) object.learnt.add(name);
      }
    }
  }

  caveats(object: UstObject): Caveat[] {
    const [path] = this.open?.daemon.objects.has(object) ? this.open.sockets.replaced() : [];
    if (path === undefined) return [];
    const message = `${path} was replaced or removed, so apps that have started since are not counted`;
    return [{ code: "socket_replaced", message }];
  }

  close(): void {
    this.awake?.close();
    this.open?.daemon.close();
    this.open?.sockets.close();
    this.open = undefined;
  }

  private listen(object: UstObject): SessionDaemon {
    const [replaced] = this.open?.sockets.replaced() ?? [];
    if (replaced !== undefined) {
      throw new HitctlError("IN_USE", `another daemon has replaced or removed ${replaced}`, {
        hint: "stop that daemon, read what you need, then run hitctl holder stop and start again",
      });
    }
    if (!this.open) {
      const forAllUsers = this.directory.home === undefined;
      const sockets = new Sockets(this.directory.path, forAllUsers);
      const rejectReason = ({ uid }: Peer): string | undefined =>
        forAllUsers || uid === ownUid() ? undefined : `it runs as user ${uid}, and this socket is user ${ownUid()}'s`;
      this.open = { sockets, daemon: new SessionDaemon(sockets.listeners, rejectReason, this.notice) };
    }
    this.open.daemon.objects.add(object);
    return this.open.daemon;
  }

  private async awaitRegistration(daemon: SessionDaemon, candidates: Candidate[], deadline: number): Promise<void> {
    const mayCome = ({ peer }: Candidate): boolean =>
      !isRegistered(daemon, peer) &&
      !daemon.dropped.has(peer.id) &&
      peer.isRunning &&
      (peer.hasTracerThread() || msSince(peer.startTicks ?? 0) < STARTING_MS);
    // The first pause gives applications that /proc hides the time to register.
    do await sleep(POLL_MS);
    while (candidates.some(mayCome) && performance.now() < deadline);
  }

  /** Sends the object's rules to every application. One that answers late gets a notice now, and the change later. */
  private async apply(object: UstObject, deadline: number): Promise<string[]> {
    const apps = [...(this.open?.daemon.apps ?? [])];
    const pending = new Set(apps);
    const answers = apps.map(async (app) => {
      const answer = app.sync(object).then(() => pending.delete(app));
      // Forked children keep the sockets of a program that has ended, but have no thread to answer on them.
      const { peer } = app.connection;
      await (peer.startTicks === undefined || peer.isRunning ? answer : pending.delete(app));
    });
    let timer: NodeJS.Timeout | undefined;
    const timeout = new Promise(
      (resolve) => (timer = setTimeout(resolve, Math.max(deadline - performance.now(), STARTING_MS))),
    );
    await Promise.race([Promise.all(answers), timeout]);
    clearTimeout(timer);
    return [...pending].flatMap((app) => {
      const { peer } = app.connection;
      if (!object.rules.some((one) => !one.settled && one.covers(peer))) return [];
      object.missed(peer, "it did not answer in time", { stillHolds: () => pending.has(app) });
      return [`${peer.label} did not answer in time`];
    });
  }
}

const isRegistered = ({ apps }: SessionDaemon, peer: Peer): boolean =>
  [...apps].some(({ connection, isRegistered }) => isRegistered && connection.peer.pid === peer.pid);

const whyAbsent = (peer: Peer): string =>
  peer.hasTracerThread()
    ? "it did not register in time"
    : "it was forked without liblttng-ust-fork.so.1 preloaded, so it takes no commands";

function unmatched({ patterns }: ActiveRule, known: ReadonlySet<string>): string[] {
  return patterns.flatMap(({ matches, glob, probe }) => {
    if ([...known].some(matches)) return [];
    const near = nearNames(glob, known).map((name) => `ust:${name}`);
    return [`no running app has ${probe.text}; ${didYouMean(near)}apps that start later are counted`];
  });
}
