/** Named counters and notifiers, as the holder keeps them. */
import type { BackendContext } from "../../../counting/backend.ts";
import type { Attached, Counter, Counters, Reading, Rule, EventRule } from "../../../counting/counter.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { Notifier, Notifiers } from "../../../counting/notifier.ts";
import { UstCounter } from "./counter.ts";
import type { UstNotifier } from "./notifier.ts";
import { scopeTest } from "./scope.ts";
import { Station } from "./station.ts";
import { ownUid } from "./venue.ts";
import { Subscription, type Route, type Watcher } from "./watcher.ts";

/** A rule or a notifier's trigger. It keeps its scope while it is switched off and on. */
interface Attachment {
  subscribe(): Subscription;
  active?: Subscription;
}

interface Held<Kind extends Watcher> {
  watcher: Kind;
  /** By token. */
  attachments: Map<string, Attachment>;
}

function attachmentOf(trigger: EventRule, route: Route): Attachment {
  const { uid } = trigger.scope;
  if (uid !== undefined && uid !== ownUid() && (ownUid() !== 0 || process.env.LTTNG_HOME)) {
    throw new HitctlError("PERMISSION_DENIED", `the programs of user ${uid} do not use this user's LTTng socket`, {
      hint: "run hitctl as that user, or as root with no LTTNG_HOME",
    });
  }
  const covers = scopeTest(trigger.scope);
  const subscribe = (): Subscription => new Subscription(trigger, route, covers);
  subscribe();
  return { subscribe };
}

function found<Value>(held: Map<string, Value>, kind: string, { id, name }: { id: string; name: string }): Value {
  const value = held.get(id);
  if (value) return value;
  throw new HitctlError("OBJECT_LOST", `${kind} ${name} was lost with the holder that kept it`, {
    hint: `remove it and make it again: hitctl ${kind} ${kind === "counter" ? "destroy" : "remove"} ${name}`,
  });
}

export class NamedObjects {
  private readonly station: Station;
  private readonly heldCounters = new Map<string, Held<UstCounter>>();
  private readonly heldNotifiers = new Map<string, Held<UstNotifier>>();

  constructor(private readonly context: BackendContext) {
    this.station = new Station((message) => context.notice(message));
  }

  readonly counters: Counters = {
    create: async (counter) => {
      const watcher = new UstCounter(`counter ${counter.name}`, counter, (message) => this.context.notice(message));
      const attachments = new Map(counter.rules.map((rule) => [rule.token, attachmentOf(rule, watcher.routeOf(rule))]));
      counter.rules.forEach((rule) => checkMode(counter, rule));
      return this.hold(this.heldCounters, counter, { watcher, attachments });
    },
    attach: async (counter, rule) => {
      const held = this.counter(counter);
      checkMode(counter, rule);
      const attachment = attachmentOf(rule, held.watcher.routeOf(rule));
      const attached = counter.enabled ? await this.activate(held, attachment, true) : { notices: [] };
      held.attachments.set(rule.token, attachment);
      return attached;
    },
    detach: async (counter) => {
      const held = this.counter(counter);
      const gone = [...held.attachments].filter(([token]) => !counter.rules.some((rule) => rule.token === token));
      for (const [token] of gone) held.attachments.delete(token);
      await this.deactivate(
        held,
        gone.map(([, attachment]) => attachment),
      );
    },
    setEnabled: async (counter) => this.setEnabled(this.counter(counter), counter.enabled),
    read: async (counter, request) => this.reading(counter, (watcher) => watcher.read(request)),
    beginReset: async (counter, request) => this.reading(counter, (watcher) => watcher.beginReset(request)),
    commitReset: async (counter) => this.counter(counter).watcher.commitReset(),
    add: async (counter, index, amount) => {
      const { watcher } = this.counter(counter);
      watcher.memory.harvest();
      watcher.cells.addToGlobal({ index }, amount);
    },
    destroy: ({ id }) => this.release(this.heldCounters, id),
    reconcile: async (counters) => {
      for (const id of this.heldCounters.keys()) {
        const counter = counters.find((one) => one.id === id);
        if (counter) await this.counters.detach(counter).then(() => this.counters.setEnabled(counter));
        else await this.release(this.heldCounters, id);
      }
    },
  };

  readonly notifiers: Notifiers = {
    add: async (notifier, errorCounter) => {
      const errors = this.counter(errorCounter).watcher;
      // It brings in the MessagePack decoder, which would slow the start of every `run`.
      const { UstNotifier } = await import("./notifier.ts");
      const watcher = new UstNotifier(notifier, errors, (message) => this.context.notice(message));
      const attachments = new Map([[notifier.token, attachmentOf(notifier, watcher.route)]]);
      const attached = await this.hold(this.heldNotifiers, notifier, { watcher, attachments });
      watcher.open();
      return attached;
    },
    setEnabled: async (notifier) => this.setEnabled(this.notifier(notifier), notifier.enabled),
    status: async (notifier) => {
      const { watcher } = this.notifier(notifier);
      const status = watcher.status();
      return { ...status, caveats: [...status.caveats, ...this.station.caveats(watcher)] };
    },
    remove: ({ id }) => this.release(this.heldNotifiers, id),
    // The watching process has no tracepoints to ignore.
    beginWatch: async (notifier) => void this.notifier(notifier),
    peek: async (notifier, limit, waitMs) => this.notifier(notifier).watcher.peek(limit, waitMs),
    acknowledge: async (notifier, count) => this.notifier(notifier).watcher.acknowledge(count),
    endWatch: async () => undefined,
    reconcile: async (notifiers) => {
      for (const id of this.heldNotifiers.keys()) {
        const notifier = notifiers.find((one) => one.id === id);
        await (notifier ? this.notifiers.setEnabled(notifier) : this.release(this.heldNotifiers, id));
      }
    },
  };

  holding(): string[] {
    return [...this.heldCounters.values(), ...this.heldNotifiers.values()].map(({ watcher }) => watcher.label);
  }

  shutDown(): void {
    this.station.close();
    for (const held of [this.heldNotifiers, this.heldCounters]) {
      for (const { watcher } of held.values()) watcher.close();
      held.clear();
    }
  }

  private counter(counter: Counter): Held<UstCounter> {
    return found(this.heldCounters, "counter", counter);
  }

  private notifier(notifier: Notifier): Held<UstNotifier> {
    return found(this.heldNotifiers, "notifier", notifier);
  }

  private reading(counter: Counter, read: (watcher: UstCounter) => Reading): Reading {
    const { watcher } = this.counter(counter);
    const reading = read(watcher);
    if (reading.caveats.some(({ code }) => code === "names_unknown")) this.station.learnNames(watcher);
    return { ...reading, caveats: [...reading.caveats, ...this.station.caveats(watcher)] };
  }

  private async hold<Kind extends Watcher>(
    all: Map<string, Held<Kind>>,
    { id, enabled }: Counter | Notifier,
    held: Held<Kind>,
  ): Promise<Attached> {
    const results: Attached[] = [];
    try {
      for (const attachment of enabled ? held.attachments.values() : []) {
        results.push(await this.activate(held, attachment, true));
      }
    } catch (error) {
      this.station.dismiss(held.watcher);
      throw error;
    }
    all.set(id, held);
    const events = results.reduce((sum, { events = 0 }) => sum + events, 0);
    return { events: events || undefined, notices: results.flatMap(({ notices }) => notices) };
  }

  private async release(all: Map<string, Held<Watcher>>, id: string): Promise<void> {
    const held = all.get(id);
    if (!held) return;
    await this.deactivate(held, [...held.attachments.values()]);
    all.delete(id);
    held.watcher.stop();
    this.station.dismiss(held.watcher);
  }

  /** With `isNew`, an expression that does not fit a running program is an error and not a caveat. */
  private async activate({ watcher }: Held<Watcher>, attachment: Attachment, isNew: boolean): Promise<Attached> {
    const subscription = attachment.subscribe();
    watcher.resume();
    const attached = await this.station.subscribe(watcher, subscription, (subject, sharesIds) => {
      if (!isNew) return;
      subscription.filter?.compile(subject, sharesIds);
      watcher.check(subject, sharesIds);
    });
    attachment.active = subscription;
    return attached;
  }

  private async deactivate({ watcher }: Held<Watcher>, attachments: readonly Attachment[]): Promise<void> {
    const ended = attachments.flatMap(({ active }) => active ?? []);
    if (ended.length === 0) return;
    for (const attachment of attachments) attachment.active = undefined;
    await this.station.unsubscribe(watcher, ended);
    watcher.retireUnused();
  }

  private async setEnabled(held: Held<Watcher>, enabled: boolean): Promise<void> {
    const attachments = [...held.attachments.values()];
    if (!enabled) return this.deactivate(held, attachments);
    for (const attachment of attachments) if (!attachment.active) await this.activate(held, attachment, false);
  }
}

/** A hit that one rule sent through a counter event and another through a notifier would count twice. */
function checkMode({ coalesceHits, rules }: Counter, rule: Rule): void {
  if (!coalesceHits || rules.every(({ ustMode }) => ustMode === rule.ustMode)) return;
  throw new HitctlError("USAGE", "the rules of a counter that coalesces hits must all have the same --ust-mode", {
    hint: "hitctl counter show lists the rules",
  });
}
