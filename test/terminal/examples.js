/** The examples of the README and of every --help, each typed at a terminal with what it takes for granted. */
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { factsOf } from "../../src/commands/framework/define.ts";
import { buildProgram } from "../../src/commands/program.ts";
import { checkout, until, workload } from "../support/index.js";
import { onTerminal } from "./support.js";

const helpExamples = (command) => [...(factsOf(command).examples ?? []), ...command.commands.flatMap(helpExamples)];

const readmeExamples = [...readFileSync(join(checkout, "README.md"), "utf8").matchAll(/```sh\n(.*?)```/gs)]
  .flatMap(([, block]) => block.split("\n"))
  // `npm test` is what runs this.
  .filter((line) => line !== "" && !line.startsWith("npm test"));

export const examples = [
  ...new Set([...readmeExamples, ...helpExamples(await buildProgram())].map((line) => line.replace(/ +# .*/, ""))),
];

/** Those that watch the whole system, need LTTng's modules or write outside their own directory. */
export const needsGuest = (example) =>
  /hitctl record|--backend lttng| \/(etc|var)\/| -a$| --(unit|comm) /.test(example) ||
  (/counter (create|attach)|notifier add|tprof (start|top)/.test(example) && !example.includes("4242"));

/** Those that go on until they are ended, and what shows that they have begun. */
const endless = [
  [/counter watch/, /total \d+|^null$/m],
  [/notifier watch (?!--drain)/, /\/dev\/null/],
  [/hitctl serve/, /serving/],
  [/hitctl top|tprof top$/, /q quit/],
  [/hitctl stat .*--interval/, /"type":"interval"/],
  [/hitctl stat (?!.*--duration)/, /counting/],
  [/hitctl trace (?!.*(--duration| -- ))/, /tracing/],
];

const APPLY_FILE = "counters:\n  slots: { size: 8 }\n";

const script = (box, name, text) => writeFileSync(box.path(name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });

/** What an example needs beforehand, by what it mentions. `run` runs a line of shell that must succeed. */
const preparations = [
  [/\.\/test\.sh/, ({ box }) => script(box, "test.sh", "dd if=/dev/zero of=file count=1 conv=fsync status=none")],
  [/\.\/(app|server)/, ({ box }) => ["app", "server"].forEach((name) => script(box, name, "echo served"))],
  [/u(ret)?probe:\.\/app/, ({ box }) => copyFileSync(workload("probed"), box.path("app"))],
  [/--binary \.\/app/, ({ box }) => copyFileSync(workload("ust/myapp", { flags: ["-llttng-ust"] }), box.path("app"))],
  [/-- make/, ({ box }) => writeFileSync(box.path("Makefile"), "all:\n\t@echo made\n")],
  [/-- npm test/, ({ box }) => writeFileSync(box.path("package.json"), '{"scripts":{"test":"echo tested"}}')],
  [/--baseline counts/, ({ run }) => run("hitctl run --repeat 3 --save-baseline counts.json -- ./app")],
  [/before\.json/, ({ run }) => run("hitctl run --json -- ls > before.json && cp before.json after.json")],
  [
    /prof2\.out/,
    ({ run }) => run("for f in prof prof2; do hitctl tprof monitor -g -o $f.out -- ls /usr/include; done"),
  ],
  [
    /counter (?!create)\w+ (io|--all|--json)|hitctl export/,
    ({ run, pid }) => run(`hitctl counter create io -e 'syscall:*write*' --pid ${pid}`),
  ],
  [/detach io --token 2/, ({ run, pid }) => run(`hitctl counter attach io -e syscall:fsync --pid ${pid}`)],
  [/ slots /, ({ run }) => run("hitctl counter create slots --size 8")],
  [
    /notifier (?!add)| errors /,
    ({ run, pid }) => run(`hitctl notifier add opens -e syscall:openat --capture comm,filename --pid ${pid}`),
  ],
  [
    /tprof (stop|stat|counts)|holder stop/,
    ({ run, pid }) => run(`hitctl tprof start -e cpu-clock -e page-faults --pid ${pid}`),
  ],
  [/^hitctl tprof analyze.* prof\.out/, ({ run }) => run("hitctl tprof monitor -g -o prof.out -- ls -lR /usr/include")],
  [/netbsd\.ksyms/, ({ run }) => run("hitctl tprof monitor -- ls -lR /usr/include && cp /proc/kallsyms netbsd.ksyms")],
  [/new\.yaml/, ({ box }) => writeFileSync(box.path("new.yaml"), APPLY_FILE)],
  [/\/etc\/hitctl/, ({ run }) => run(`mkdir -p /etc/hitctl && echo '${APPLY_FILE}' > /etc/hitctl/apply.yaml`)],
  [/\/var\/lib\/prometheus/, ({ run }) => run("mkdir -p /var/lib/prometheus/node-exporter")],
  [/~\/\.config\/fish/, ({ box }) => mkdirSync(box.path(".config/fish/completions"), { recursive: true })],
];

/** Process 4242 of the examples is one that the test starts when it is first named, and that keeps opening and writing to a file. */
const startTarget = (box) => box.spawn("bash", ["-c", "while :; do echo >/dev/null; read -rt 0.05; done"]).pid;

const adaptations = (pid) => [
  ["4242", () => `${pid}`],
  [":9464", ":0"],
  [/--duration \w+/, "--duration 300ms"],
  // At their full size, these would each keep an emulated machine busy for a minute.
  ["cpu-clock:k,0.1 -e page-faults", "cpu-clock:k,0.001 -e major-faults"],
  ["--hits 1000000", "--hits 10000"],
  [/tprof top$/, "tprof top -k -e cpu-clock,0.002"],
];

function shellFor(example) {
  if (example.includes("completion zsh")) return ["zsh", "-fc", `autoload compinit; compinit -uD; ${example}`];
  const line = example.startsWith("npm start") ? `cd '${checkout}' && ${example}` : example;
  return ["bash", "-o", "pipefail", "-c", `trap : INT; ${line}`];
}

/** Returns what the terminal showed. */
export async function tryExample(box, example) {
  let target;
  const pid = { toString: () => `${(target ??= startTarget(box))}` };
  const run = async (line) => expect(await box.sh(line), line).toMatchObject({ status: 0 });
  for (const [pattern, prepare] of preparations) if (pattern.test(example)) await prepare({ box, run, pid });

  const typed = adaptations(pid).reduce((line, [from, to]) => line.replace(from, to), example);
  const job = onTerminal(box, "ttt", shellFor(typed), { env: { npm_config_update_notifier: "false" } });
  const [, sign] = endless.find(([pattern]) => pattern.test(example)) ?? [];
  if (sign) {
    await until(() => job.hasEnded() || sign.test(job.screen()), `${example} to begin`);
    job.type("\x03");
  }
  const { status, screen } = await job.ended();
  // Ctrl-C reaches jq too, which dies of it.
  expect(status, screen).toBe(sign && example.includes("| jq") ? 130 : 0);
  expect(screen).toMatch(sign ?? (/ >|^source|^hitctl export .* -o /.test(example) ? /^/ : /\w/));
  expect(screen).not.toMatch(/\[[A-Z_]{5,}\]|"error":|jq: error/);
  return screen;
}
