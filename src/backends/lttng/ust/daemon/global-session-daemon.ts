/** The session daemon of named counters and notifiers. It listens in the run directory while any of them exists. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Cleanup } from "../../../../common/cleanup.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { didYouMean, nearNames } from "../../../../common/suggest.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import type { Attached } from "../../../../counting/counter.ts";
import type { ActiveRule } from "../objects/active-rule.ts";
import type { UstObject } from "../objects/ust-object.ts";
import { msSince, type Peer } from "../protocol/peer.ts";
import { defaultRunDirectory, ownUid, runningApps, wakeApps } from "../protocol/run-directory.ts";
import { Sockets } from "../protocol/sockets.ts";
import { catalogOfProcess } from "../tracepoints/catalog.ts";
import { SessionDaemon } from "./session-daemon.ts";

/** How long a change waits for an application. A tracer that has lost a daemon before may sleep 5 s when woken. */
const PATIENCE_MS = 7000;
/** A process that has loaded the tracer has started its threads by this age. */
const STARTING_MS = 1000;
const POLL_MS = 10;

export class GlobalSessionDaemon {
  private daemon: SessionDaemon | undefined;
  private awake: Cleanup | undefined;

  constructor(private readonly notice: (message: string) => void) {}

  /**
   * Adds `rule` to `object`, and returns when the running applications count for it. With `isNew`, an expression that
   * does not fit one of their tracepoints is an error, and nothing has changed then.
   */
  async activate(object: UstObject, rule: ActiveRule, isNew: boolean): Promise<Attached> {
    const daemon = this.listen(object);
    const [known, matched] = [new Set<string>(), new Set<string>()];
    // The processes to wait for: those with a matching tracepoint, and those whose files could not all be read.
    const expected = runningApps().filter((peer) => {
      if (!rule.covers(peer)) return false;
      const { catalog, complete } = catalogOfProcess(peer.pid);
      for (const [name, { fields }] of catalog) {
        known.add(name);
        if (!rule.matches(name)) continue;
        matched.add(name);
        if (isNew) rule.check({ name, fields }, peer.sharesIds());
      }
      return !complete || [...catalog.keys()].some((name) => matched.has(name));
    });
    const deadline = performance.now() + PATIENCE_MS;
    object.rules = [...object.rules, rule];
    this.awake?.close();
    const awake = (this.awake = wakeApps());
    await this.awaitRegistration(daemon, expected, deadline);
    // The wake-up stays on a little longer for the applications that match nothing yet: they may load a library later.
    setTimeout(() => awake.close(), STARTING_MS).unref();
    const notices = await this.apply(object, deadline);
    rule.settled = true;
    for (const peer of expected) {
      const isMissing = (): boolean => !isRegistered(daemon, peer) && peer.isRunning;
      if (!isMissing()) continue;
      const reason = daemon.dropped.get(peer.id) ?? whyAbsent(peer);
      object.missed(peer, reason, { stillHolds: isMissing });
      notices.push(`${peer.label} is not counted: ${reason}`);
    }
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
    const { daemon } = this;
    object.rules = [];
    daemon?.objects.delete(object);
    if (daemon?.objects.size === 0) this.close();
    void Promise.all([...(daemon?.apps ?? [])].map((app) => app.sync(object))).then(() => object.close());
  }

  /** Notes the names that running programs have loaded since they started, for the programs to come. */
  learnNames(object: UstObject): void {
    for (const { connection } of this.daemon?.apps ?? []) {
      for (const [name, { hasProvider, takesCounterEvents }] of catalogOfProcess(connection.peer.pid).catalog) {
        const isWanted = hasProvider && !takesCounterEvents && object.rules.some((one) => one.matches(name));
        if (isWanted && !object.seen.has(name)) object.learnt.add(name);
      }
    }
  }

  caveats(object: UstObject): Caveat[] {
    const [path] = this.daemon?.objects.has(object) ? this.daemon.sockets.replaced() : [];
    if (path === undefined) return [];
    const message = `${path} was replaced or removed, so programs that have started since are not counted`;
    return [{ code: "socket_replaced", message }];
  }

  close(): void {
    this.awake?.close();
    this.daemon?.close();
    this.daemon = undefined;
  }

  private listen(object: UstObject): SessionDaemon {
    const [replaced] = this.daemon?.sockets.replaced() ?? [];
    if (replaced !== undefined) {
      throw new HitctlError("IN_USE", `another daemon has replaced or removed ${replaced}`, {
        hint: "stop that daemon, read what you need, then run hitctl holder stop and start again",
      });
    }
    const { path, home } = defaultRunDirectory();
    const forAllUsers = home === undefined;
    const rejectUser = ({ uid }: Peer): string | undefined =>
      forAllUsers || uid === ownUid() ? undefined : `it runs as user ${uid}, and this socket is user ${ownUid()}'s`;
    this.daemon ??= new SessionDaemon(new Sockets(path, forAllUsers), rejectUser, this.notice);
    this.daemon.objects.add(object);
    return this.daemon;
  }

  private async awaitRegistration(daemon: SessionDaemon, expected: Peer[], deadline: number): Promise<void> {
    const mayCome = (peer: Peer): boolean =>
      !isRegistered(daemon, peer) &&
      !daemon.dropped.has(peer.id) &&
      peer.isRunning &&
      (peer.hasTracerThread() || msSince(peer.startTicks ?? 0) < STARTING_MS);
    // The first pause gives applications that /proc hides the time to register.
    do await sleep(POLL_MS);
    while (expected.some(mayCome) && performance.now() < deadline);
  }

  /** Sends the object's rules to every application. One that answers late gets a notice now, and the change later. */
  private async apply(object: UstObject, deadline: number): Promise<string[]> {
    const apps = [...(this.daemon?.apps ?? [])];
    const pending = new Set(apps);
    const answers = apps.map(async (app) => {
      const answer = app.sync(object).then(() => pending.delete(app));
      // Forked children keep the sockets of a program that has ended, but have no thread to answer on them.
      const { peer } = app.connection;
      await (peer.startTicks === undefined || peer.isRunning ? answer : pending.delete(app));
    });
    const patience = Math.max(deadline - performance.now(), STARTING_MS);
    await Promise.race([Promise.all(answers), sleep(patience, undefined, { ref: false })]);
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
    return [`no running program has ${probe.text}; ${didYouMean(near)}programs that start later are counted`];
  });
}
