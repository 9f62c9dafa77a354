/** `caller` and `ustack` as keys and captures, alike on both back ends that have them. */
import { rmSync } from "node:fs";
import { describe, expect } from "vitest";
import { cliTest, jsonLines, kernelTest } from "../support/index.js";
import { awkwardStacks, byStack, codesOf, getppid, lineOf, ownFrames, stacks, withManyPrograms } from "./support.js";

describe.each([
  ["bpf", kernelTest, {}],
  ["ptrace", cliTest, { unprivileged: true }],
])("on %s", (backend, anyTest, options) => {
  const test = (name, body) => anyTest(name, options, body);
  const count = (box, flags, ...command) => box.json(["run", "--backend", backend, ...flags, "--", ...command]);

  test("70 and 30 calls are 70 and 30 by caller, also in a static program", async (box) => {
    for (const program of [stacks(), stacks("-static", "-DSTATIC")]) {
      const result = await count(box, [...getppid, "--by", "caller,ustack"], program);
      expect([byStack(result, "caller"), result.caveats]).toEqual([{ seventy: 70, thirty: 30 }, []]);
      expect(byStack(result)).toEqual({ "seventy < main < _start": 70, "thirty < main < _start": 30 });
    }
  });

  test("the total stays exact with more programs than hitctl may hold open", async (box) => {
    const { stdout, stderr } = await withManyPrograms(
      box,
      `run --backend ${backend} -e syscall:getppid --by caller --json`,
    );
    expect(stdout, stderr).not.toBe("");
    const result = JSON.parse(stdout);
    // The shell makes one call of its own.
    expect([result.total, result.exact]).toEqual([100 * 100 + 1, true]);
    expect(byStack(result, "caller").seventy).toBeGreaterThan(0);
  });

  test("--lines gives files, lines and inlined frames", async (box) => {
    const result = await count(box, [...getppid, "--by", "caller,ustack", "--lines"], stacks());
    const [inlined, seventy, thirty] = ["inlined", "seventy", "thirty"].map(
      (name) => `${name} (${lineOf(name.toUpperCase())})`,
    );
    expect(byStack(result, "caller")).toEqual({ [inlined]: 70, [thirty]: 30 });
    expect(result.rows[0].key.ustack.slice(1, 3)).toEqual([inlined, seventy]);
  });

  test("every call's stack is whole, through signals, threads, the vDSO, vfork and the loader", async (box) => {
    const result = await count(box, ["-e", "syscall:*", "--by", "event,ustack"], stacks(), "awkward");
    const of = (event) => byStack({ rows: result.rows.filter(({ key }) => key.event === `syscall:${event}`) });
    expect(Object.keys(of("getppid")).sort()).toEqual(awkwardStacks.toSorted());
    expect(of("clock_gettime")).toEqual({ "clocked < main < _start": 1 });
    expect(result.caveats).toEqual([]);
  });

  test("code with no table is followed by its frame pointer, and named by its map", async (box) => {
    const { stdout, stderr } = await box.ok([
      "run",
      "--backend",
      backend,
      ...getppid,
      "--by",
      "ustack",
      "--json",
      "--",
      stacks(),
      "jit",
    ]);
    rmSync(/\/tmp\/perf-\d+\.map/.exec(stderr)[0]);
    expect(byStack(JSON.parse(stdout))).toEqual({ "mark < made <b>;now < compiled < main < _start": 1 });
  });

  test("a library that is loaded later has its table", async (box) => {
    const result = await count(box, [...getppid, "--by", "ustack"], stacks(), "library", stacks("-shared", "-fPIC"));
    expect([byStack(result), result.caveats]).toEqual([{ "in_library < loaded < main < _start": 1 }, []]);
  });

  test("a stack that is too deep ends in a mark, and the result gives the share", async (box) => {
    const script = `${stacks()} deep 400; ${stacks()} deep 600; ${stacks()} deep 700`;
    const { rows, exact, caveats } = await count(
      box,
      [...getppid, "--by", "ustack", "--filter", 'comm == "stacks"'],
      "sh",
      "-c",
      script,
    );
    const [cut, whole] = rows.map(({ key }) => key.ustack);
    expect([cut.length, cut.at(-1), rows[0].value]).toEqual([513, "[truncated]", 2]);
    expect([whole.filter((frame) => frame === "descend").length, whole.at(-1)]).toEqual([401, "_start"]);
    expect([exact, caveats]).toEqual([
      true,
      [{ code: "stacks_truncated", message: expect.stringContaining("2 of 3 hits (66.7%)") }],
    ]);
  });

  test("4,096 stacks are 4,096 keys, with symbols or without", async (box) => {
    for (const program of [stacks(), stacks("-s")]) {
      const { rows, total } = await count(box, [...getppid, "--by", "ustack"], program, "many", 12);
      expect([total, new Set(rows.map(({ key }) => key.ustack.join())).size]).toEqual([4096, 4096]);
    }
  });

  test("the total is exact when the stacks find no room", async (box) => {
    for (const flags of [
      ["--by", "ustack"],
      ["--by", "comm,ustack", "--stats", "cpu"],
    ]) {
      const result = await count(box, [...getppid, ...flags, "--max-keys", 20], stacks(), "many", 8);
      expect([result.total, result.exact, codesOf(result)]).toEqual([256, true, ["stacks_truncated"]]);
      expect(result.rows[0].key.ustack).toEqual(["[no room]", "[truncated]"]);
      expect(result.caveats[0].message).toContain("--max-keys");
    }
  });

  test("a trace captures stacks", async (box) => {
    const flags = ["--backend", backend, ...getppid, "--capture", "caller,ustack", "--json"];
    const lines = jsonLines((await box.ok(["trace", ...flags, "--", stacks()])).stdout);
    expect(lines.pop()).toMatchObject({ delivered: 100, caveats: [] });
    const { caller, ustack } = lines.at(-1).captures;
    expect([caller, ownFrames(ustack)]).toEqual(["thirty", "thirty < main < _start"]);
  });

  test("a damaged table spoils only its own file's frames", async (box) => {
    await box.sh(`objcopy --dump-section .eh_frame=table ${stacks("-shared", "-fPIC")} good.so &&
      tr '\\0-\\377' '\\377' < table > junk && objcopy --update-section .eh_frame=junk good.so bad.so`);
    const script = `${stacks()}; exec ${stacks()} library ./bad.so`;
    const result = await count(box, [...getppid, "--by", "ustack", "--filter", 'comm == "stacks"'], "sh", "-c", script);
    expect(byStack(result)).toEqual({
      "seventy < main < _start": 70,
      "thirty < main < _start": 30,
      "in_library < [truncated]": 1,
    });
  });
});

cliTest("a stack is only a whole key or capture", async (box) => {
  for (const [flags, message] of [
    [["--filter", 'caller == "main"'], "caller can only be a whole key or capture"],
    [["--sum", "ustack"], "ustack can only be a whole key or capture"],
    [["--since", "syscall:read", "--by", "start.ustack"], "a stack cannot be matched, or kept from a start"],
    [["--by", "comm", "--lines"], "--lines needs a stack"],
    [["--by", "kstack", "--backend", "ptrace"], "cannot see the kernel's stack"],
  ]) {
    expect((await box.error(["run", ...getppid, ...flags, "--", "true"])).message).toContain(message);
  }
});
