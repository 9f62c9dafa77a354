import type { RunRequest, RunResult } from "../../counting/backend.ts";
import type { Attached, Counter, Counters, Reading, ReadRequest, Rule } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import type { Workload } from "../../workload/workload.ts";
import { targetOf } from "./routes.ts";
import { Tally } from "./tally.ts";

export async function run({ shape, rule, perCpu, zeros }: RunRequest, workload: Workload): Promise<RunResult> {
  const tally = new Tally({ shape, bitness: 64, globalSumStep: 0, coalesceHits: false, enabled: true });
  try {
    tally.attach(rule, { kind: "command" });
    const end = await workload.start().wait();
    return { reading: tally.read({ perCpu, zeros }), end };
  } finally {
    tally.close();
  }
}

export class PerfCounters implements Counters {
  private readonly held = new Map<string, { name: string; tally: Tally }>();

  names(): string[] {
    return [...this.held.values()].map(({ name }) => name);
  }

  async create(counter: Counter): Promise<Attached> {
    const tally = new Tally(counter);
    try {
      const events = counter.rules.reduce((sum, rule) => sum + tally.attach(rule, targetOf(rule.scope)), 0);
      this.held.set(counter.id, { name: counter.name, tally });
      return { events, notices: [] };
    } catch (error) {
      tally.close();
      throw error;
    }
  }

  async attach(counter: Counter, rule: Rule): Promise<Attached> {
    return { events: this.tallyOf(counter).attach(rule, targetOf(rule.scope)), notices: [] };
  }

  async detach(counter: Counter): Promise<void> {
    this.tallyOf(counter).keepRules(counter.rules.map(({ token }) => token));
  }

  async setEnabled(counter: Counter): Promise<void> {
    this.tallyOf(counter).setEnabled(counter.enabled);
  }

  async verify(counter: Counter): Promise<void> {
    this.tallyOf(counter);
  }

  async read(counter: Counter, request: ReadRequest): Promise<Reading> {
    return this.tallyOf(counter).read(request);
  }

  async beginReset(counter: Counter, request: ReadRequest): Promise<Reading> {
    return this.tallyOf(counter).beginReset(request);
  }

  async commitReset(counter: Counter): Promise<void> {
    this.tallyOf(counter).commitReset();
  }

  async add(counter: Counter, index: number[], amount: bigint): Promise<void> {
    this.tallyOf(counter).cells.addGlobal(index, amount);
  }

  async destroy({ id }: Pick<Counter, "id">): Promise<void> {
    this.held.get(id)?.tally.close();
    this.held.delete(id);
  }

  async reconcile(counters: Counter[]): Promise<void> {
    for (const id of [...this.held.keys()]) {
      const counter = counters.find((candidate) => candidate.id === id);
      if (counter) await this.detach(counter).then(() => this.setEnabled(counter));
      else await this.destroy({ id });
    }
  }

  private tallyOf({ id, name }: Counter): Tally {
    const tally = this.held.get(id)?.tally;
    if (tally) return tally;
    throw new HitctlError("OBJECT_LOST", `counter ${name} was lost with the holder that kept it`, {
      hint: `run hitctl counter destroy ${name}, then create it again`,
    });
  }
}
