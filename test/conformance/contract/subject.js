import { createInterface } from "node:readline";
import { expect } from "vitest";
import { hitctlPath } from "../../support/index.js";
import { Refusal, standingCaveats } from "../subject.js";

/** One back end in one sandbox, as the contract's cases see it. Events go by their names in the adapter: a, b, never. */
export class ContractSubject {
  constructor(box, adapter) {
    this.box = box;
    this.adapter = adapter;
    this.probes = adapter.probes;
  }

  /** The `-e` flags for these events. */
  events(...names) {
    return names.flatMap((name) => ["-e", this.probes[name]]);
  }

  #orders(hits, cpu) {
    return [`cpu ${cpu}`, ...Object.entries(hits).map(([name, count]) => `${this.adapter.orders[name]} ${count}`)];
  }

  /** Starts a workload that waits. `scope` holds the flags that select it; `hit({ a: 3 }, cpu)` has it make hits. */
  async target() {
    const child = this.box.spawn(this.adapter.program(), ["-"]);
    const answers = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
    const order = async (...orders) => {
      for (const line of orders) {
        child.stdin.write(`${line}\n`);
        if ((await answers.next()).done) throw new Error(`the workload ended: ${(await child.done).stderr}`);
      }
    };
    const hit = (hits, cpu = 0) => order(...this.#orders(hits, cpu));
    // The first orders take page faults of their own.
    await hit({ a: 1, b: 1 });
    return { scope: ["--pid", child.pid], order, hit, end: () => (child.stdin.end(), child.done) };
  }

  /** The stdout of a hitctl process, which must succeed or refuse. */
  async #stdoutOf(words, done) {
    const { status, stdout, stderr } = await done;
    if (status === 0) return stdout;
    const { error } = JSON.parse(/^\{.*"error".*$/m.exec(stderr)?.[0] ?? "{}");
    if (error?.code === "UNSUPPORTED") throw new Refusal(error);
    throw new Error(`hitctl ${words.join(" ")}: status ${status}\n${stderr}`);
  }

  command(...words) {
    return this.#stdoutOf(words, this.box.run([...words, "--json"]));
  }

  counter(...words) {
    return this.command("counter", ...words);
  }

  create(name, ...flags) {
    return this.counter("create", name, "--backend", this.adapter.backend, ...flags);
  }

  /** `hitctl run` around a workload that makes `hits`. */
  async run(flags, hits) {
    const { backend, hitsOnItsOwn, program } = this.adapter;
    // The workload starts and ends on CPU 0, and makes only the hits that were asked for on CPU 1.
    const words = ["run", "--json", "--backend", backend, ...flags, ...(hitsOnItsOwn ? ["--filter", "cpu == 1"] : [])];
    const command = [program(), ...this.#orders({ a: 0 }, 0), ...this.#orders(hits, 1), "cpu 0"];
    const { done } = this.box.spawn("taskset", ["-c", 0, hitctlPath, ...words, "--", ...command], { input: "" });
    return this.summarize(await this.#stdoutOf(words, done));
  }

  async read(name, ...flags) {
    return this.summarize(await this.counter("read", name, ...flags));
  }

  async aggregate(name, ...flags) {
    return this.summarize(await this.counter("aggregate", name, ...flags));
  }

  /**
   * A report in the form that cases compare: `cells` maps "KEY" or "KEY@CPU" to the value, followed by its flags if it
   * has any. `dropped` and `caveats` are there only if the report has some, so an exact one is just `{ cells }`.
   */
  summarize(json) {
    const { backend, rows, total, dropped, unreadable, exact, caveats } = JSON.parse(json);
    const names = new Map(Object.entries(this.probes).map(([name, probe]) => [probe, name]));
    const cells = rows.map((row) => {
      const place = (row.index ?? Object.values(row.key)).map((part) => names.get(part) ?? String(part)).join();
      const flags = ["overflow", "underflow"].filter((flag) => row[flag]);
      return [
        row.cpu === undefined ? place : `${place}@${row.cpu}`,
        flags.length > 0 ? [row.value, ...flags] : row.value,
      ];
    });
    const codes = [...new Set(caveats.map(({ code }) => code))].filter((code) => !standingCaveats.includes(code));
    expect({ backend, total, unreadable, exact, distinctRows: new Map(cells).size }, json).toEqual({
      backend: this.adapter.backend,
      total: rows.reduce((sum, { value }) => sum + value, 0),
      unreadable: 0,
      exact: codes.length === 0,
      distinctRows: rows.length,
    });
    return {
      cells: Object.fromEntries(cells),
      ...(dropped !== 0 && { dropped }),
      ...(codes.length > 0 && { caveats: codes.sort() }),
    };
  }
}
