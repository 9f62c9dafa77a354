import { expect } from "vitest";
import { jsonLines, until, workload } from "../support/index.js";

/** With these a back end says that it cannot do something. Any other error fails the case. */
const refusingCodes = ["UNSUPPORTED", "BACKEND_UNAVAILABLE", "PERMISSION_DENIED", "NO_SUCH_PROBE"];
const refusingCaveats = ["not_followed", "names_unknown"];
/** These describe a tracer, and leave a result exact. */
export const standingCaveats = ["skips_unknown", "names_shared", "values_narrowed", "files_unchecked"];

/** An error or caveat by which a back end admits a limit. */
export class Refusal extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/** A report's rows as { "key or index, joined by commas": value }. */
export const counts = ({ rows }) =>
  Object.fromEntries(rows.map((row) => [(row.index ?? Object.values(row.key)).map(String).join(), row.value]));

/** One back end, as the cases see it. */
export class Subject {
  #targets = [];

  constructor(box, backend) {
    this.box = box;
    this.backend = backend;
  }

  /** Runs hitctl with --json, and returns its stdout. */
  async #hitctl(words, command = []) {
    const { status, stdout, stderr } = await this.box.run([...words, "--json", ...command]);
    if (status === 0) return stdout;
    const { error } = JSON.parse(/^\{.*"error".*$/m.exec(stderr)?.[0] ?? "{}");
    if (refusingCodes.includes(error?.code)) throw new Refusal(error);
    throw new Error(`hitctl ${words.join(" ")}: status ${status}\n${stderr}`);
  }

  /** A report of counts, which must have just the `inexact` caveats and the `notes`. */
  async #report(words, command, inexact = [], notes = []) {
    const report = JSON.parse(await this.#hitctl(words, command));
    const admitted = report.caveats.find(({ code }) => refusingCaveats.includes(code));
    if (admitted) throw new Refusal(admitted);
    expect(report.backend).toBe(this.backend);
    expect(report.caveats.map(({ code }) => code).filter((code) => !standingCaveats.includes(code))).toEqual([
      ...inexact,
      ...notes,
    ]);
    expect(report.exact).toBe(inexact.length === 0);
    return report;
  }

  /** `hitctl run` around steps of test/workloads/known.c. */
  run(flags, steps, { inexact, notes, program = workload("known") } = {}) {
    return this.#report(["run", "--backend", this.backend, ...flags], ["--", program, ...steps], inexact, notes);
  }

  /** `hitctl counter create` or `hitctl notifier add`. */
  async create(noun, name, flags) {
    await this.#hitctl([noun, noun === "counter" ? "create" : "add", name, "--backend", this.backend, ...flags]);
  }

  /** `hitctl counter read` or `aggregate`. */
  read(verb, name, flags = [], { inexact } = {}) {
    return this.#report(["counter", verb, name, ...flags], [], inexact);
  }

  async drain(notifier) {
    return jsonLines(await this.#hitctl(["notifier", "watch", notifier, "--drain"]));
  }

  /** A waiting process to scope to: `scope` holds the flags, and `perform` has it take a step. */
  async target() {
    const child = this.box.spawn(workload("known"), ["serve"]);
    this.#targets.push(child);
    let answers = 0;
    const answered = async () => {
      answers++;
      await until(() => child.output.stdout.length === answers, "the workload's answer");
    };
    await answered();
    const perform = (step) => {
      child.stdin.write(`${step}\n`);
      return answered();
    };
    return { pid: child.pid, scope: ["--pid", child.pid], perform };
  }

  async endTargets() {
    for (const child of this.#targets.splice(0)) {
      child.stdin.end();
      await child.done;
    }
  }
}
