/** Named counters and notifiers, as the holder keeps them. */
import type { BackendContext } from "../../../counting/backend.ts";
import type { Attached, Counter, Counters, Reading, Rule, EventRule } from "../../../counting/counter.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { Notifier, Notifiers } from "../../../counting/notifier.ts";
import { UstCounter } from "./objects/counter.ts";
import type { UstNotifier } from "./objects/notifier.ts";
import { scopeTest } from "./objects/scope.ts";
import { GlobalSessionDaemon } from "./daemon/global-session-daemon.ts";
import { ownUid } from "./protocol/run-directory.ts";
import { ActiveRule, type Route, type UstObject } from "./objects/ust-object.ts";

/** A rule or a notifier's trigger. It keeps its scope while it is switched off and on. */
interface Attachment {
  newRule(): ActiveRule;
  active?: ActiveRule;
}

interface Held<Kind extends UstObject> {
  object: Kind;
  /** By token. */
  attachments: Map<string, Attachment>;
}

function attachmentOf(eventRule: EventRule, route: Route): Attachment {
  const { uid } = eventRule.scope;
  if (uid !== undefined && uid !== ownUid() && (ownUid() !== 0 || process.env.LTTNG_HOME)) {
    throw new HitctlError("PERMISSION_DENIED", `the programs of user ${uid} do not use this user's LTTng socket`, {
      hint: "run hitctl as that user, or as root with no LTTNG_HOME",
    });
  }
  const covers = scopeTest(eventRule.scope);
  const newRule = (): ActiveRule => new ActiveRule(eventRule, route, covers);
  newRule();
  return { newRule };
}

function found<Value>(held: Map<string, Value>, kind: string, { id, name }: { id: string; name: string }): Value {
  const value = held.get(id);
  if (value) return value;
  throw new HitctlError("OBJECT_LOST", `${kind} ${name} was lost with the holder that kept it`, {
    hint: `remove it and make it again: hitctl ${kind} ${kind === "counter" ? "destroy" : "remove"} ${name}`,
  });
}

export class NamedObjects {
  private readonly daemon: GlobalSessionDaemon;
  private readonly heldCounters = new Map<string, Held<UstCounter>>();
  private readonly heldNotifiers = new Map<string, Held<UstNotifier>>();

  constructor(private readonly context: BackendContext) {
    this.daemon = new GlobalSessionDaemon((message) => context.notice(message));
  }

  readonly counters: Counters = {
    create: async (counter) => {
      const object = new UstCounter(`counter ${counter.name}`, counter, (message) => this.context.notice(message));
      const attachments = new Map(counter.rules.map((rule) => [rule.token, attachmentOf(rule, object.routeOf(rule))]));
      counter.rules.forEach((rule) => checkMode(counter, rule));
      return this.hold(this.heldCounters, counter, { object, attachments });
    },
    attach: async (counter, rule) => {
      const held = this.counter(counter);
      checkMode(counter, rule);
      const attachment = attachmentOf(rule, held.object.routeOf(rule));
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
    read: async (counter, request) => this.reading(counter, (object) => object.read(request)),
    beginReset: async (counter, request) => this.reading(counter, (object) => object.beginReset(request)),
    commitReset: async (counter) => this.counter(counter).object.commitReset(),
    add: async (counter, index, amount) => {
      const { object } = this.counter(counter);
      object.memory.harvest();
      object.cells.addToGlobal({ index }, amount);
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
      const errors = this.counter(errorCounter).object;
      // It brings in the MessagePack decoder, which would slow the start of every `run`.
      const { UstNotifier } = await import("./objects/notifier.ts");
      const object = new UstNotifier(notifier, errors, (message) => this.context.notice(message));
      const attachments = new Map([[notifier.token, attachmentOf(notifier, object.route)]]);
      const attached = await this.hold(this.heldNotifiers, notifier, { object, attachments });
      object.open();
      return attached;
    },
    setEnabled: async (notifier) => this.setEnabled(this.notifier(notifier), notifier.enabled),
    status: async (notifier) => {
      const { object } = this.notifier(notifier);
      const status = object.status();
      return { ...status, caveats: [...status.caveats, ...this.daemon.caveats(object)] };
    },
    remove: ({ id }) => this.release(this.heldNotifiers, id),
    // The watching process has no tracepoints to ignore.
    beginWatch: async (notifier) => void this.notifier(notifier),
    peek: async (notifier, limit, waitMs) => this.notifier(notifier).object.peek(limit, waitMs),
    acknowledge: async (notifier, count) => this.notifier(notifier).object.acknowledge(count),
    endWatch: async () => undefined,
    reconcile: async (notifiers) => {
      for (const id of this.heldNotifiers.keys()) {
        const notifier = notifiers.find((one) => one.id === id);
        await (notifier ? this.notifiers.setEnabled(notifier) : this.release(this.heldNotifiers, id));
      }
    },
  };

  holding(): string[] {
    return [...this.heldCounters.values(), ...this.heldNotifiers.values()].map(({ object }) => object.label);
  }

  shutDown(): void {
    this.daemon.close();
    for (const held of [this.heldNotifiers, this.heldCounters]) {
      for (const { object } of held.values()) object.close();
      held.clear();
    }
  }

  private counter(counter: Counter): Held<UstCounter> {
    return found(this.heldCounters, "counter", counter);
  }

  private notifier(notifier: Notifier): Held<UstNotifier> {
    return found(this.heldNotifiers, "notifier", notifier);
  }

  private reading(counter: Counter, read: (object: UstCounter) => Reading): Reading {
    const { object } = this.counter(counter);
    const reading = read(object);
    if (reading.caveats.some(({ code }) => code === "names_unknown")) this.daemon.learnNames(object);
    return { ...reading, caveats: [...reading.caveats, ...this.daemon.caveats(object)] };
  }

  private async hold<Kind extends UstObject>(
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
      this.daemon.remove(held.object);
      throw error;
    }
    all.set(id, held);
    const events = results.reduce((sum, { events = 0 }) => sum + events, 0);
    return { events: events || undefined, notices: results.flatMap(({ notices }) => notices) };
  }

  private async release(all: Map<string, Held<UstObject>>, id: string): Promise<void> {
    const held = all.get(id);
    if (!held) return;
    await this.deactivate(held, [...held.attachments.values()]);
    all.delete(id);
    held.object.stop();
    this.daemon.remove(held.object);
  }

  /** With `isNew`, an expression that does not fit a running program is an error and not a caveat. */
  private async activate({ object }: Held<UstObject>, attachment: Attachment, isNew: boolean): Promise<Attached> {
    const rule = attachment.newRule();
    object.resume();
    const attached = await this.daemon.activate(object, rule, (known, sharesIds) => {
      if (!isNew) return;
      rule.filter?.compile(known, sharesIds);
      object.check(known, sharesIds);
    });
    attachment.active = rule;
    return attached;
  }

  private async deactivate({ object }: Held<UstObject>, attachments: readonly Attachment[]): Promise<void> {
    const ended = attachments.flatMap(({ active }) => active ?? []);
    if (ended.length === 0) return;
    for (const attachment of attachments) attachment.active = undefined;
    await this.daemon.deactivate(object, ended);
    object.retireUnused();
  }

  private async setEnabled(held: Held<UstObject>, enabled: boolean): Promise<void> {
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
