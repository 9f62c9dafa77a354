import { describe, expect, test } from "vitest";
import { complete } from "../../src/commands/completion/candidates.ts";
import { buildProgram } from "../../src/commands/program.ts";
import { kernelTest } from "../support/index.js";
import { terminal, write } from "./support.js";

const program = await buildProgram();

async function candidates(line) {
  const { kind, candidates, from } = await complete(program, line.split(" "));
  return kind === "words" ? candidates.map(({ word }) => word) : `${kind}${from ?? ""}`;
}

test("every command and flag in the tree is offered", async () => {
  async function check(command, line) {
    for (const { long } of command.options.filter(({ hidden, long }) => long && !hidden)) {
      expect(await candidates(`${line}--`)).toContain(long);
    }
    for (const child of command.commands.filter((one) => command.createHelp().visibleCommands(command).includes(one))) {
      expect(await candidates(line)).toContain(child.name());
      await check(child, `${line}${child.name()} `);
    }
  }
  await check(program, "");
  expect(await candidates("_")).toEqual([]);
});

test.each([
  ["run --format p", ["prometheus", "pprof"]],
  ["run --backend=p", ["--backend=perf", "--backend=ptrace"]],
  ["run --budget ", "files"],
  ["run --filter ", []],
  ["run -e sys", ["syscall:", "syscall-exit:"]],
  ["run -e syscall:read --json ", "command4"],
  ["run -- ls --", "command2"],
  ["tprof analyze ", "files"],
  ["completion ", ["bash", "zsh", "fish"]],
  ["help counter ag", ["aggregate"]],
  ["nonsense ", []],
])("after %j comes %j", async (line, expected) => {
  expect(await candidates(line)).toEqual(expected);
});

kernelTest("the profiler's events are offered", async () => {
  expect(await candidates("tprof monitor -e page-f")).toEqual(["page-faults"]);
});

const shells = {
  bash: ["bash --norc", "source <(hitctl completion bash)"],
  zsh: ["zsh -f", "autoload compinit; compinit -u -D; source <(hitctl completion zsh)"],
  fish: ["fish --no-config", "set fish_autosuggestion_enabled 0; hitctl completion fish | source"],
};

describe.each(Object.entries(shells))("%s", (shell, [command, setUp]) => {
  kernelTest("completes with the Tab key", { programs: [shell, "tmux"] }, async (box) => {
    await box.ok(["counter", "create", "disk-io"]);
    write(box, "budget.yaml", "");
    const { type, press, shows } = await terminal(box, command, { columns: 200 });
    type(`${setUp}; echo rea''dy\n`);
    await shows(/^ready$/m);
    const lines = [
      ["hitctl counter agg", "regate"],
      ["hitctl counter read --json di", "sk-io"],
      ["hitctl run --format=mark", "down"],
      ["hitctl run -e syscall:getpp", "id"],
      ["hitctl run -e 'syscall:sched_yi", "eld'"],
      ["hitctl run --budget=bud", "get.yaml"],
      ["hitctl run -e syscall:read -- sha512s", "um"],
      ["hitctl run -- cat bud", "get.yaml"],
    ];
    for (const [typed, added] of lines) {
      type(typed);
      press("Tab");
      await shows(new RegExp(`${typed}${added}\\s*$`));
      press("C-u");
    }
  });
});
