/** The counting core's sources of hits and records for named counters and notifiers, which live in the holder. */
import { HitctlError } from "../../../common/errors.ts";
import type { Attached } from "../../../counting/counter.ts";
import type { HitSource } from "../../../counting/live-counter.ts";
import type { RecordSource } from "../../../counting/live-notifier.ts";
import type { Query } from "../../../query/query.ts";
import type { GlobalSessionDaemon } from "./daemon/global-session-daemon.ts";
import { ActiveRule } from "./objects/active-rule.ts";
import type { UstCounter } from "./objects/counter.ts";
import type { UstNotifier } from "./objects/notifier.ts";
import type { UstObject } from "./objects/ust-object.ts";
import { ownUid } from "./protocol/run-directory.ts";

/** The rules of one named object. They are in the applications while the object is enabled. */
class AttachedRules {
  all: ActiveRule[] = [];

  constructor(
    private readonly daemon: GlobalSessionDaemon,
    private readonly object: UstObject,
    private enabled: boolean,
  ) {}

  async attach(rule: ActiveRule): Promise<Attached> {
    const { uid } = rule.query.scope;
    if (uid !== undefined && uid !== ownUid() && (ownUid() !== 0 || process.env.LTTNG_HOME)) {
      throw new HitctlError("PERMISSION_DENIED", `the programs of user ${uid} do not use this user's LTTng socket`, {
        hint: "run hitctl as that user, or as root with no LTTNG_HOME",
      });
    }
    const attached = this.enabled ? await this.daemon.activate(this.object, rule, true) : { notices: [] };
    this.all.push(rule);
    return attached;
  }

  async detach(token: string): Promise<void> {
    const detached = this.all.filter(({ query }) => query.token === token);
    this.all = this.all.filter((rule) => !detached.includes(rule));
    await this.daemon.deactivate(this.object, detached);
  }

  async setEnabled(enabled: boolean): Promise<void> {
    if (!enabled) await this.daemon.deactivate(this.object, this.all);
    for (const [i, rule] of this.all.entries()) {
      if (!enabled || this.object.rules.includes(rule)) continue;
      // The rule starts afresh with new slots, but its --pid still covers the children started since it was attached.
      const renewed = new ActiveRule(rule.query, rule.delivery, rule.covers);
      await this.daemon.activate(this.object, renewed, false);
      this.all[i] = renewed;
    }
    this.enabled = enabled;
  }
}

export function hitSource(daemon: GlobalSessionDaemon, counter: UstCounter, enabled: boolean): HitSource {
  const rules = new AttachedRules(daemon, counter, enabled);
  return {
    attach: async (query) => rules.attach(counter.ruleFor(query, rules.all)),
    // Gaps belong to the counter and not to a rule, so they outlast it anyway.
    detach: (token) => rules.detach(token).then(() => []),
    setEnabled: (enabled) => rules.setEnabled(enabled),
    collect: () => counter.collect(),
    knownKeys: () => counter.knownKeys(rules.all),
    caveats() {
      const caveats = counter.caveats();
      if (caveats.some(({ code }) => code === "names_unknown")) daemon.learnNames(counter);
      return [...caveats, ...daemon.caveats(counter)];
    },
    prepareReset: () => counter.gaps.prepareReset(),
    close: () => rules.setEnabled(false).then(() => daemon.remove(counter)),
  };
}

export async function recordSource(
  daemon: GlobalSessionDaemon,
  notifier: UstNotifier,
  query: Query,
  enabled: boolean,
): Promise<RecordSource> {
  const rules = new AttachedRules(daemon, notifier, enabled);
  const attached = await rules.attach(new ActiveRule(query, notifier.delivery)).catch((error: unknown) => {
    daemon.remove(notifier);
    throw error;
  });
  let isWatched = false;

  async function setEnabled(enabled: boolean): Promise<void> {
    if (enabled) notifier.setMuted(false);
    await rules.setEnabled(enabled);
    if (!enabled) notifier.setMuted(true);
  }

  return {
    attached,
    setEnabled,
    drain: () => notifier.drain(),
    collectLosses() {
      // Records in a pipe that do not fit the queue are losses too, unless a watcher is making room for them.
      if (!isWatched) notifier.drain();
      notifier.collect();
    },
    ignoreProcess: (pid) => (isWatched = pid !== undefined),
    queueChanged: () => notifier.listen(),
    status() {
      const { unreadable, caveats } = notifier.status();
      return { unreadable, caveats: [...caveats, ...daemon.caveats(notifier)] };
    },
    close: () => setEnabled(false).then(() => daemon.remove(notifier)),
  };
}
