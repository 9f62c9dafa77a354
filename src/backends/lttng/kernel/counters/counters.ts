import {
  GLOBAL_CPU,
  type Attached,
  type Counter,
  type Counters,
  type Reading,
  type ReadRequest,
  type Rule,
} from "../../../../counting/counter.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { Events } from "../events/events.ts";
import { LiveCounter } from "./live-counter.ts";
import { unsupported } from "../tracer/refusal.ts";
import { checkCounter, planRule } from "./rule-plan.ts";

export const objectLost = (kind: "counter" | "notifier", name: string): HitctlError =>
  new HitctlError("OBJECT_LOST", `${kind} ${name} is lost: the holder that kept it has ended`, {
    hint: `hitctl ${kind} ${kind === "counter" ? "destroy" : "remove"} ${name} frees the name`,
  });

export class LttngCounters implements Counters {
  private readonly counters = new Map<string, { name: string; live: LiveCounter }>();

  constructor(private readonly events: () => Events) {}

  names(): string[] {
    return [...this.counters.values()].map(({ name }) => name);
  }

  live({ id, name }: Counter): LiveCounter {
    const held = this.counters.get(id);
    if (!held) throw objectLost("counter", name);
    return held.live;
  }

  private attachTo(live: LiveCounter, { shape }: Counter, rule: Rule): Required<Attached> {
    const plan = planRule(this.events(), shape, rule);
    live.attach(rule.token, plan);
    return { events: plan.events, notices: plan.notices };
  }

  async create(counter: Counter): Promise<Attached> {
    checkCounter(counter);
    const live = new LiveCounter(this.events().tracer, counter);
    try {
      const attached = counter.rules.map((rule) => this.attachTo(live, counter, rule));
      this.counters.set(counter.id, { name: counter.name, live });
      const events = attached.reduce((sum, rule) => sum + rule.events, 0);
      return { events, notices: attached.flatMap(({ notices }) => notices) };
    } catch (error) {
      live.close();
      throw error;
    }
  }

  async attach(counter: Counter, rule: Rule): Promise<Attached> {
    return this.attachTo(this.live(counter), counter, rule);
  }

  async detach(counter: Counter): Promise<void> {
    this.live(counter).keepRules(counter.rules.map(({ token }) => token));
  }

  async setEnabled(counter: Counter): Promise<void> {
    this.live(counter).setEnabled(counter.enabled);
  }

  async read(counter: Counter, request: ReadRequest): Promise<Reading> {
    if (request.cpu === GLOBAL_CPU) throw unsupported("LTTng's counters have no global value", "read a CPU's value");
    return this.live(counter).read(request);
  }

  async beginReset(counter: Counter, request: ReadRequest): Promise<Reading> {
    return this.live(counter).read(request, true);
  }

  async commitReset(counter: Counter): Promise<void> {
    this.live(counter).commitReset();
  }

  async add(): Promise<void> {
    throw unsupported("LTTng's counters have no global value to add to");
  }

  async destroy({ id }: Pick<Counter, "id">): Promise<void> {
    this.counters.get(id)?.live.close();
    this.counters.delete(id);
  }

  async reconcile(counters: Counter[]): Promise<void> {
    for (const id of [...this.counters.keys()]) {
      const counter = counters.find((other) => other.id === id);
      if (counter) {
        await this.detach(counter);
        await this.setEnabled(counter);
      } else {
        await this.destroy({ id });
      }
    }
  }
}
