import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { generateSchemas } from "../../scripts/schemas/generate.mjs";
import { buildProgram } from "../../src/commands/program.ts";
import { checkout, jsonLines, kernelTest } from "../support/index.js";
import { expectValid, validatorOf } from "../support/schemas.js";
import { fixture, puppet, read, tally } from "./support.js";

const commandsUnder = (command, words = []) =>
  command.commands.flatMap((child) => [
    ...(child.options.some(({ long }) => long === "--json") ? [[...words, child.name()].join("-")] : []),
    ...commandsUnder(child, [...words, child.name()]),
  ]);

const commands = commandsUnder(await buildProgram());
const schemas = generateSchemas();
const otherOutputs = ["error", "baseline-file"];

test("every command with --json has a schema, and every schema an output", () => {
  expect(Object.keys(schemas).sort()).toEqual([...commands, ...otherOutputs].sort());
});

test("schemas/ is as `npm run schemas` writes it, and is in the package", () => {
  const load = (path) => JSON.parse(readFileSync(join(checkout, path), "utf8"));
  const files = readdirSync(join(checkout, "schemas"));
  expect(Object.fromEntries(files.map((file) => [file.replace(".json", ""), load(`schemas/${file}`)]))).toEqual(
    schemas,
  );
  expect(load("package.json").files).toEqual(expect.arrayContaining(["schemas", "systemd"]));
});

test("every member has a type, which one that the generator cannot follow would lack", () => {
  const untyped = (schema, path) => [
    ...(schema.type || schema.anyOf ? [] : [path]),
    ...[schema.anyOf ?? [], schema.items ?? []].flat().flatMap((part) => untyped(part, path)),
    ...Object.entries(schema.properties ?? {}).flatMap(([name, member]) => untyped(member, `${path}.${name}`)),
  ];
  expect(Object.entries(schemas).flatMap(([name, schema]) => untyped(schema, name))).toEqual([]);
});

test("a count is an integer from 0 up, a sum may be negative, and a caveat's code may be a new one", () => {
  const row = { key: { fd: -1, comm: null }, value: -5, overflow: false, underflow: false };
  const good = {
    schema: 1,
    backend: "bpf",
    exact: true,
    caveats: [],
    total: -5,
    dropped: 0,
    unreadable: 0,
    rows: [row],
  };
  const fits = (changes) => validatorOf("counter-aggregate")({ ...good, ...changes });
  const accepted = [{}, { total_text: "-5" }, { caveats: [{ code: "of_a_later_version", message: "" }] }];
  const refused = [{ dropped: -1 }, { total: 0.5 }, { total_text: "x" }, { rows: [{ ...row, key: undefined }] }];
  expect([accepted.map(fits), refused.map(fits)]).toEqual([Array(3).fill(true), Array(4).fill(false)]);
});

test("a schema refuses a missing, mistyped or unknown member", () => {
  const good = { schema: 1, name: "c", detached: ["1"] };
  const documents = [good, { ...good, name: undefined }, { ...good, detached: [1] }, { ...good, more: 1 }];
  expect(documents.map((document) => validatorOf("counter-detach")(document))).toEqual([true, false, false, false]);
});

kernelTest("the real output of every command fits its schema", async (box) => {
  const { pid, act } = await puppet(box);
  // `record` needs the LTTng modules, so its own test in the guest checks its output.
  const checked = new Set(["record"]);
  function check(name, ...documents) {
    expectValid(name, ...documents);
    checked.add(name);
    return documents;
  }
  async function run(line, ...command) {
    const words = line.split(" ");
    const name = commands.find((one) => one === words[0] || one === words.slice(0, 2).join("-"));
    const { stdout, stderr } = await box.run([...words, "--json", ...(command.length > 0 ? ["--", ...command] : [])]);
    expect(stdout, `${line}: ${stderr}`).not.toBe("");
    return check(name, ...jsonLines(stdout));
  }
  const runAll = (...lines) => Promise.all(lines.map((line) => run(line)));

  await runAll("version", "doctor", "list syscall:open*", "calibrate --hits 100", "abi show", "abi decode 0x40C0F684");
  await runAll(...["stat", "top"].map((command) => `${command} --pid ${pid} --duration 20ms --interval 10ms`));
  await run("trace", tally(), "getppid=1");
  await run("run --per-cpu", "sh", "-c", "kill -9 $$");
  await run("run --repeat 2 --by event,cpu --filter pid>0 --save-baseline b.json", tally(), "getppid=3", "fds=1");
  await run("run --baseline b.json --max *=1 --tolerance syscall:getppid,*=any", tally(), "getppid=4", "getuid=1");
  await run("diff b.json b.json --check");
  check("baseline-file", JSON.parse(read(box, "b.json")), JSON.parse(readFileSync(fixture("baseline-v1.json"))));
  check("error", ...jsonLines((await box.run(["run", "--json", "--filter", "(", "--", "true"])).stderr));

  await runAll(
    `apply ${fixture("apply-v1.yaml")}`,
    `counter create keyed --by comm,fd --max-keys 2 -e syscall:close --pid ${pid}`,
    "counter create cells --dimension 2,underflow=0 --dimension 2",
  );
  await runAll(
    `counter attach cells -e syscall:getppid --index 1,1 --pid ${pid}`,
    "counter add cells --index 0,1 --value 9007199254740993",
    `notifier add n -e syscall:getppid --capture pid,comm --buffer-size 4k --pid ${pid}`,
    `tprof start --pid ${pid} -o started`,
  );
  await act("fds=5", "getppid=1000");
  const stream = await run("notifier watch n --drain");
  expect(new Set(stream.map(({ type }) => type))).toEqual(new Set(["hit", "lost", "summary"]));
  await runAll("counter read cells", "counter aggregate keyed", "counter watch keyed --count 2 --interval 10ms");
  await runAll("tprof stat", "tprof counts", "tprof info", "tprof list", "holder status", "counter show sizes");
  await runAll("counter disable keyed", "notifier disable n", "counter clear cells", "counter detach cells --all");
  writeFileSync(box.path("state/counters/calls.json"), "damaged");
  await runAll("export", "counter list", "counter show --all", "notifier list");
  await runAll("counter enable keyed", "notifier enable n", "tprof stop");
  await runAll("notifier remove --all", `counter create held -e perf:page-faults --pid ${pid}`);
  await runAll("counter destroy keyed", "holder stop");

  const busy = [tally(), "getppid=200000"];
  await run("tprof count --interval 0.01", ...busy);
  await run("tprof monitor -o profile", ...busy);
  expect((await run("tprof analyze profile"))[0].rows.length).toBeGreaterThan(0);
  void act("getppid=2000000").catch(() => {});
  await run(`tprof top --pid ${pid} -i 0.1 -c`);
  expect([...checked].sort()).toEqual(Object.keys(schemas).sort());
});
