import { Command } from "commander";
import { VERSION } from "../common/version.ts";
import { stdout } from "../output/sink.ts";
import { describe } from "./framework/define.ts";

/** In the order that --help lists them. */
const modules: Record<string, () => Promise<{ register(parent: Command): void }>> = {
  run: () => import("./run/index.ts"),
  stat: () => import("./stat/index.ts"),
  diff: () => import("./diff.ts"),
  trace: () => import("./trace.ts"),
  counter: () => import("./counter/index.ts"),
  notifier: () => import("./notifier.ts"),
  tprof: () => import("./tprof/index.ts"),
  record: () => import("./record.ts"),
  top: () => import("./top.ts"),
  export: () => import("./export.ts"),
  serve: () => import("./serve.ts"),
  apply: () => import("./apply.ts"),
  list: () => import("./list.ts"),
  doctor: () => import("./doctor.ts"),
  version: () => import("./version.ts"),
  holder: () => import("./holder.ts"),
  calibrate: () => import("./calibrate.ts"),
  abi: () => import("./abi/index.ts"),
  completion: () => import("./completion/index.ts"),
};

/** The command tree. If `only` names a command, the others are not loaded. */
export async function buildProgram(only = ""): Promise<Command> {
  const program = new Command("hitctl")
    .version(VERSION, "-V, --version", "print the version")
    .helpOption("-h, --help", "show this help")
    .enablePositionalOptions()
    .exitOverride()
    .configureOutput({ writeOut: (text) => stdout.write(text), writeErr: () => {}, getOutHasColors: () => false });
  describe(program, {
    usage: "hitctl",
    summary: "count kernel and application events exactly, stream notifications and take profiles",
    description: "A number is exact, or it says why it is not.",
    examples: [
      "hitctl run -- ls /                  # every system call of a command",
      "hitctl run -e syscall:fsync --json -- ./test.sh | jq .total",
      "hitctl stat --unit nginx --duration 10s",
      "hitctl counter create io -e 'syscall:*write*' --pid 4242",
      "hitctl counter aggregate io --reset",
      "hitctl doctor                       # what works on this machine",
    ],
  });
  const needsAll = !Object.hasOwn(modules, only) && only !== "--version";
  const wanted = Object.entries(modules).filter(([name]) => needsAll || name === only);
  for (const [, load] of wanted) (await load()).register(program);
  return program;
}
