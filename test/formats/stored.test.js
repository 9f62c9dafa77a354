/** What earlier releases stored opens whole. The fixtures are never edited: if a test here fails, mend the reader. */
import { execFileSync } from "node:child_process";
import * as fs from "node:fs";
import { join } from "node:path";
import { deserialize, serialize } from "node:v8";
import { describe, expect, onTestFinished, test } from "vitest";
import { pinName } from "../../src/backends/bpf/named/pins.ts";
import { possibleCpuCount } from "../../src/sys/kernel/cpus.ts";
import { cliTest, kernelTest, mountsUnder, onDemand } from "../support/index.js";
import { restorePins } from "./pins.js";
import { answerTo, fixtures, standInHolder } from "./support.js";

const sets = fs.readdirSync(fixtures).filter((name) => name.startsWith("stored-v"));
const filesIn = (directory) =>
  fs.readdirSync(directory, { recursive: true }).filter((name) => fs.statSync(join(directory, name)).isFile());

/** Later releases may add members. */
async function expectAnswers(box, answers, options) {
  for (const [command, answer] of Object.entries(answers)) {
    expect(await answerTo(box, command, options), command).toMatchObject(answer);
  }
}

/** As if the files had been made since this machine started. */
function restoreFiles(box, directory) {
  const bootId = fs.readFileSync("/proc/sys/kernel/random/boot_id", "latin1").trim();
  for (const name of filesIn(directory)) {
    fs.mkdirSync(box.path("state", name, ".."), { recursive: true, mode: 0o700 });
    const text = fs.readFileSync(join(directory, name), "utf8");
    fs.writeFileSync(box.path("state", name), text.replace('"boot_id":"captured"', `"boot_id":"${bootId}"`));
  }
}

describe.each(sets)("%s", (set) => {
  const path = (name) => join(fixtures, set, name);
  const load = (name) => JSON.parse(fs.readFileSync(path(name), "utf8"));

  cliTest("the profile analyses to the same rows", async (box) => {
    await expectAnswers(box, load("profile.json"), { cwd: path("profile") });
  });

  kernelTest(
    "counters, notifiers and the profiler's status read the same, and can be changed",
    async (box, context) => {
      if (possibleCpuCount() < 2) context.skip("the counts are on two CPUs");
      const pins = load("pins.json");
      restoreFiles(box, path("state"));
      fs.mkdirSync(box.path("state/bpf/pins"));
      execFileSync("mount", ["-t", "bpf", "none", box.path("state/bpf/pins")]);
      await restorePins(box.path("state/bpf/pins/hitctl"), pins);
      const answers = load("state.json");
      await expectAnswers(box, answers);

      // This release's programs count on into the stored maps: `keyed` under a stored key.
      const target = await onDemand(box);
      const names = ["keyed", "shared"];
      for (const name of names) await box.ok(["counter", "attach", name, ...target.rule]);
      await target.order("calls", 7);
      const rowsOf = async (name) => (await box.json(["counter", "aggregate", name, "--reset"])).rows;
      const [[keyed], [shared]] = names.map((name) => answers[`counter aggregate ${name} --json`][0].rows);
      expect(await rowsOf("keyed")).toMatchObject([{ key: keyed.key, value: keyed.value + 7 }]);
      expect(await rowsOf("shared")).toMatchObject([shared, { value: 7 }]);

      for (const name of names) await box.ok(["counter", "detach", name, "--all"]);
      const ids = names.map((name) => load(`state/counters/${name}.json`).object.id).join("|");
      expect(filesIn(box.path("state/bpf/pins")).filter((name) => name.match(`(${ids})/.*/`))).toEqual([]);
      await box.ok(["notifier", "remove", "--all"]);
      await box.ok(["counter", "destroy", "--all"]);
      expect(mountsUnder(box.dir)).toEqual([]);
    },
  );

  cliTest("a holder that was started before an upgrade still serves", async (box) => {
    const { version, answers, exchanges } = load("holder.json");
    const recorded = exchanges.map((pair) => pair.map((text) => deserialize(Buffer.from(text, "base64"))));
    const calls = [];
    restoreFiles(box, path("holder"));
    // Another release, with the same protocol.
    const server = await standInHolder(box.stateDir, `0.0.0-${version}`, (request) => {
      const { id, call } = deserialize(request);
      const [known, response] = recorded.find(([each]) => each.call.method === call.method) ?? [];
      calls.push([call, known?.call]);
      return serialize({ ...response, id });
    });
    onTestFinished(() => server.close());
    await expectAnswers(box, answers);
    for (const [call, known] of calls) expect(call).toMatchObject(known ?? { method: "one that it knows" });
  });
});

test("the names of pins, such as a state directory's directory in HITCTL_BPFFS, stay the same", () => {
  expect(pinName("a")).toBe("af63dc4c8601ec8c");
});
