/** Runs released builds of hitctl beside the present one. The commands run in one sandbox, so they share its state. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, hitctlPath } from "../support/index.js";
import { withoutLaterNotes } from "./support.js";

export const releases = readFileSync(join(checkout, "test/formats/releases.txt"), "utf8").match(/^[^#\s]\S*/gm);

/** The launcher of a release, which is built on first use. */
export function releasePath(commit) {
  const options = { encoding: "utf8", stdio: "pipe" };
  return join(execFileSync(join(checkout, "test/guest/prepare"), [`release-${commit}`], options).trim(), "bin/hitctl");
}

/** An integer that a double would round becomes `{ digits }`. Prose is left out, as a release may reword it. */
export function parseExactly(line) {
  const quoted = line.replace(/"(?:[^"\\]|\\.)*"|(?<![\d.])(-?\d{16,})/g, (text, digits) =>
    digits ? `{"digits":"${digits}"}` : text,
  );
  return JSON.parse(quoted, (name, value) =>
    name === "message" || name === "hint" ? undefined : withoutLaterNotes(name, value),
  );
}

const linesOf = (text) => text.split("\n").filter(Boolean);

/** One build of hitctl. A command is a string, whose words are split at spaces. */
class Build {
  constructor(box, path) {
    this.box = box;
    this.path = path;
  }

  run(command) {
    return this.box.spawn(this.path, command.split(" "), { input: "" }).done;
  }

  /** The lines that a command prints. It must succeed. */
  async lines(command) {
    const { status, stdout, stderr } = await this.run(command);
    if (status !== 0) throw new Error(`${this.path} ${command}: status ${status}\n${stderr}`);
    return linesOf(stdout);
  }

  /** The documents that a command prints under --json. It must succeed. */
  async stream(command) {
    return (await this.lines(withJson(command))).map(parseExactly);
  }

  async json(command) {
    return (await this.stream(command)).at(-1);
  }

  /** The exit status and the error's code, for a command that must fail. */
  async error(command) {
    const { status, stderr } = await this.run(withJson(command));
    expect(status, command).not.toBe(0);
    return { status, ...parseExactly(linesOf(stderr).at(-1)).error };
  }
}

const withJson = (command) => command.replace(/(?= -- )|$/, " --json");

/** The release at `commit` and the present code, and two ways to compare them. Each asks the release first. */
export function builds(box, commit) {
  const [release, present] = [releasePath(commit), hitctlPath].map((path) => new Build(box, path));
  return {
    release,
    present,

    /** Every JSON member that the release prints is still there, with the same value. Returns the answers. */
    async expectSameJson(...commands) {
      const answers = (build) => Promise.all(commands.map((command) => build.stream(command)));
      const [before, after] = [await answers(release), await answers(present)];
      commands.forEach((command, i) => expect(after[i], command).toMatchObject(before[i]));
      return after.map((documents) => documents.at(-1));
    },

    /** Every Prometheus sample and type that the release exports is still there. */
    async expectSameMetrics() {
      const isStable = (line) => !/^# HELP|^hitctl_build_info/.test(line);
      const before = (await release.lines("export")).filter(isStable);
      const after = await present.lines("export");
      expect(before).toContainEqual(expect.stringMatching(/^hitctl_up\{.*\} 1$/));
      expect(before.filter((line) => !after.includes(line))).toEqual([]);
    },
  };
}

/** A result's rows by cell, which is the values of a key, or the indexes, joined by commas. */
export const cellsOf = ({ rows }) =>
  Object.fromEntries(rows.map(({ key, index, value }) => [(index ?? Object.values(key)).map(String).join(), value]));

/** The captures of the hits in a notifier's stream. */
export const capturesOf = (stream) => stream.filter(({ type }) => type === "hit").map(({ captures }) => captures);

/**
 * The holder of a release may lack a shape that the present code has. It must then refuse it, and never count it wrongly.
 * `fire` makes three hits of `rule`.
 */
export async function expectGridOrRefusal(present, rule, fire) {
  const shape = "--dimension 2 --dimension 3,overflow=2 --global-sum-step 2";
  const { status, stderr } = await present.run(`counter create grid ${shape} ${rule} --index 1,9 --json`);
  if (status !== 0) return expect(stderr).toMatch(/"code":"(UNSUPPORTED|HOLDER_FAILED)"/);
  await fire();
  const result = await present.json("counter aggregate grid");
  expect([result.exact, cellsOf(result)]).toEqual([true, { "1,2": 3 }]);
}

/** Checks that the holder is still process `pid`, and runs the release's code. */
export async function expectHolderOf(release, present, pid) {
  expect(await present.json("holder status")).toMatchObject({ pid });
  expect(readFileSync(`/proc/${pid}/cmdline`, "utf8")).toContain(release.path);
}
