import { mkdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { dirname, relative } from "node:path";
import { expect } from "vitest";
import { cliTest, kernelTest, workload } from "../support/index.js";
import { driver, driverWithoutKoffi, starters } from "./starters.js";

const AWKWARD_START = String.raw`
  ulimit -Sn 345
  exec 5</dev/null 10</dev/null 12>/dev/null 40</dev/null <&-
  exec env -i --ignore-signal=HUP,PIPE,RTMIN --block-signal=USR2,TERM \
    PATH="$PATH" a.b=1 'BASH_FUNC_f%%=() { :; }' RAW=$'\xff\n' IFS=x OLDPWD=/missing PS1=p hitctl_count=mine \
    NODE_OPTIONS=--not-an-option NODE_EXTRA_CA_CERTS=/missing NODE_CHANNEL_FD=5 "$@" $'\xfe' '' 'a b' --json`;

/** What the workload inherits when `script` starts it behind the words of `prefix`. */
async function inherited(box, script, prefix = [], options = {}) {
  rmSync(box.path("facts"), { force: true });
  const words = [...prefix, ...(prefix.length > 0 ? ["--"] : []), workload("inherited"), "facts"];
  const { status, stderr } = await box.spawn("bash", ["-c", script, "bash", ...words], options).done;
  expect(status, stderr).toBe(0);
  return readFileSync(box.path("facts"), "utf8").split("\n");
}

async function expectSame(box, script, prefix, options) {
  const direct = await inherited(box, script, [], options);
  expect(await inherited(box, script, prefix, options)).toEqual(direct);
  return direct;
}

for (const [name, prefix] of Object.entries(starters)) {
  cliTest(`${name}: the workload inherits what hitctl was given`, async (box) => {
    const facts = await expectSame(box, AWKWARD_START, prefix);
    const samples = ["argument \\xfe", "variable a.b=1", "ignored 1", "ignored 13", "blocked 15"];
    expect(facts).toEqual(expect.arrayContaining(samples));
    expect(facts.join("\n")).toMatch(/^descriptor 40 .*^limit 7 345 /ms);
  });
}

for (const shell of [["dash"], ["bash"], ["bash", "--posix"], ["busybox", "sh"]]) {
  cliTest(`the launcher works under ${shell.join(" ")}`, { programs: [shell[0]] }, async (box) => {
    await expectSame(box, AWKWARD_START, [...shell, driver]);
    await expectSame(box, 'exec env -i PATH="$PATH" "$@" >&-', [...shell, driver]);
  });
}

cliTest("the launcher works through a chain of relative links", async (box) => {
  mkdirSync(box.path("bin"));
  symlinkSync(relative(box.path("bin"), driver), box.path("bin/first"));
  symlinkSync("bin/first", box.path("second"));
  await expectSame(box, AWKWARD_START, ["./second"]);
});

cliTest("the launcher says that node is missing", async (box) => {
  const { status, stderr } = await box.spawn(driver, ["--", "true"], { env: { PATH: "/missing" } }).done;
  expect([status, stderr]).toEqual([125, expect.stringContaining("node is not on PATH")]);
});

cliTest("a closed stderr stays closed", async (box) => {
  const script = 'env -i PATH="$PATH" "$@" 2>&-';
  expect((await expectSame(box, script, [driver])).join("\n")).not.toContain("descriptor 2 ");
});

cliTest("stdout keeps its blocking mode after Node has used it", async (box) => {
  await expectSame(box, 'env -i PATH="$PATH" "$@" | cat', [driver, "--touch-stdout"]);
});

cliTest("a large environment arrives whole", async (box) => {
  const filler = (count) => Object.fromEntries(Array.from({ length: count }, (_, i) => [`V${i}`, "x".repeat(100_000)]));
  await expectSame(box, 'exec env -u _ a.b=1 "$@"', [driver], { env: filler(2) });

  // Past the launcher's limit the shell's own copy is used.
  const script = 'exec env --ignore-signal=HUP NODE_OPTIONS=kept "$@"';
  const facts = await inherited(box, script, [driver], { env: filler(8) });
  expect(facts.filter((line) => /^variable V\d=x{100000}$/.test(line))).toHaveLength(8);
  expect(facts.filter((line) => /NODE_OPTIONS|^ignored/.test(line))).toEqual([
    "variable NODE_OPTIONS=kept",
    "ignored 1",
  ]);
  expect(facts.filter((line) => /^variable hitctl_(?!state|test)/i.test(line))).toEqual([]);
});

cliTest("variables that a back end sets replace those of the same name", async (box) => {
  const facts = await inherited(box, 'exec env -i PATH="$PATH" REPLACED=old "$@"', [driver, "--env"]);
  expect(facts.filter((line) => /ADDED|REPLACED/.test(line))).toEqual(["variable ADDED=new", "variable REPLACED=new"]);
});

cliTest("stdout can be joined to stderr, and stdin passes through", async (box) => {
  for (const program of [driver, driverWithoutKoffi]) {
    const { stdout, stderr } = await box.spawn(program, ["--join", "--", "cat"], { input: "piped\n" }).done;
    expect([stdout, stderr.split("\n")[0]]).toEqual(["", "piped"]);
  }
});

cliTest("without koffi, arguments, variables and descriptors still arrive", async (box) => {
  const script = 'exec env NODE_OPTIONS=kept "$@" "a b" 5</dev/null';
  const kept = (facts) => facts.filter((line) => /^(argument|descriptor|variable NODE_OPT)/.test(line));
  expect(kept(await inherited(box, script, [driverWithoutKoffi]))).toEqual(kept(await inherited(box, script)));
});

kernelTest("in a PID namespace that /proc does not show", { programs: ["unshare"] }, async (box) => {
  await expectSame(box, 'exec unshare -pf env -i PATH="$PATH" a.b=1 "$@" 7</dev/null', [driver]);
  const { stderr } = await box.spawn("unshare", ["-pf", driver, "--", "sh", "-c", "sleep 30 &"]).done;
  expect(JSON.parse(stderr).descendantsRemain).toBe(true);
});

kernelTest("without /proc", { programs: ["unshare"] }, async (box) => {
  const inside = 'mount -t tmpfs none /proc && ulimit -Sn 345 && NODE_OPTIONS=kept exec "$@" 7</dev/null <&-';
  // Some builds of Node find their libraries beside the program, whose place the loader otherwise reads from /proc.
  const script = `LD_ORIGIN_PATH="${dirname(process.execPath)}" exec unshare -m sh -c '${inside}' sh "$@"`;
  const sorted = async (prefix) => (await inherited(box, script, prefix)).sort();
  expect(await sorted([driver, "--touch-stdout"])).toEqual(await sorted([]));
});
