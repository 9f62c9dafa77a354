import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { unlessErrno } from "../../src/common/errors.ts";
import { checkout, until, workload } from "../support/index.js";
import { expectValid } from "../support/schemas.js";

export const tally = () => workload("tally");
export const fixture = (name) => join(checkout, "test/data/formats", name);
export const read = (box, name) => readFileSync(box.path(name), "utf8");

export function write(box, name, content) {
  writeFileSync(box.path(name), content);
  return name;
}

/** Runs the tally with gates, and gives the outcome with its JSON, which must fit the schema. */
export async function gate(box, flags, ...words) {
  const { status, stdout, stderr } = await box.run(["run", "--json", ...flags, "--", tally(), ...words]);
  if (stdout) expectValid("run", JSON.parse(stdout));
  return { status, stderr, ...(stdout && JSON.parse(stdout)) };
}

/** A process that makes calls when it is told to. `act` resolves once they are made. */
export async function puppet(box) {
  const child = box.spawn(tally());
  let sent = 0;
  async function act(...words) {
    child.stdin.write(words.map((word) => `${word}\n`).join(""));
    sent += words.length;
    await until(() => child.output.stdout.length === sent, "the workload's answer");
  }
  await act("getppid=0");
  return { pid: child.pid, act };
}

/** Process names that mean something in some format. Each fits in 15 bytes. */
export const hostileNames = [
  "=1+1",
  "@SUM(A1)",
  'a",b\\',
  "<b>&amp;</b>",
  "a|b`c`*d*",
  "\x1b[2J\nx",
  "]]>\uffff",
  "[x](y)",
  "getty@tty1.unit",
  "null",
];

export const promtool = (text) => execFileSync("promtool", ["check", "metrics"], { input: text, stdio: "pipe" });

/** The samples of a text exposition: `{ 'name{labels}': value }`. */
export const samples = (text) =>
  Object.fromEntries([...text.matchAll(/^([^#\n].*) (\S+)$/gm)].map(([, series, value]) => [series, Number(value)]));

/** Starts `hitctl serve` on a free loopback port. */
export async function serve(box) {
  const child = box.start(["serve", "--listen", "127.0.0.1:0"]);
  const [url] = await until(() => /http:\S+(?=\n)/.exec(child.output.stderr), "serve to listen");
  return { child, url, scrape: async () => (await fetch(url)).text() };
}

/** Starts a real Prometheus on a free loopback port, to scrape `targets`. Resolves with a way to query it. */
export async function prometheus(box, targets) {
  const job = { job_name: "hitctl", scrape_interval: "1s", static_configs: [{ targets }] };
  write(box, "prometheus.yml", JSON.stringify({ scrape_configs: [job] }));
  const server = box.spawn("prometheus", [
    "--config.file=prometheus.yml",
    "--storage.tsdb.path=data",
    "--web.listen-address=127.0.0.1:0",
  ]);
  // These two lines come in either order.
  await until(() => server.output.stderr.includes("ready to receive"), "Prometheus to be ready");
  const [, address] = await until(() => /"Listening on" address=(\S+)\n/.exec(server.output.stderr), "its address");
  return async (text) => {
    const response = await fetch(`http://${address}/api/v1/query?query=${encodeURIComponent(text)}`);
    return (await response.json()).data.result;
  };
}

/** The fields of /proc/PID/stat after the name: state, parent, group, session... None if the process is gone. */
export function statOf(pid) {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1).split(" ");
  } catch {
    return [];
  }
}

/** Left to a hang-up, a shell would write its history, and top its lock, into a sandbox that is being removed. */
const endSession = (leader) =>
  until(() => {
    const members = readdirSync("/proc").filter((pid) => {
      const [state, , , session] = /^\d+$/.test(pid) ? statOf(pid) : [];
      return session === leader && state !== "Z";
    });
    for (const pid of members) unlessErrno(["ESRCH"], () => process.kill(Number(pid), "SIGKILL"));
    return members.length === 0;
  }, "the terminal's processes to end");

/** A terminal of its own, in a tmux server that ends with the sandbox. */
export async function terminal(box, command, { columns = 100, rows = 20, env } = {}) {
  const socket = box.path("tmux");
  const PATH = `${join(checkout, "bin")}:${box.env.PATH}`;
  const environment = { PATH, HOME: box.dir, SHELL: "/bin/sh", LC_ALL: "C.UTF-8", ...env };
  box.spawn("tmux", ["-S", socket, "-f", "/dev/null", "-D"], { env: environment, stdio: "ignore" });
  const tmux = (...args) =>
    execFileSync("tmux", ["-N", "-u", "-S", socket, ...args.map(String)], {
      encoding: "utf8",
      cwd: box.dir,
      stdio: "pipe",
      env: { ...box.env, ...environment },
    });
  const leader = await until(() => {
    try {
      return tmux("new-session", "-d", "-P", "-F", "#{pane_pid}", "-x", columns, "-y", rows, command);
    } catch {
      return false;
    }
  }, "tmux to start");
  onTestFinished(() => endSession(leader.trim()));
  const screen = () => tmux("capture-pane", "-p");
  const shows = (pattern) =>
    until(() => pattern.exec(screen()), String(pattern)).catch((error) => {
      throw new Error(`${error.message}; the screen is:\n${screen()}`);
    });
  return {
    tmux,
    screen,
    shows,
    press: (...keys) => tmux("send-keys", ...keys),
    type: (text) => tmux("send-keys", "-l", text),
  };
}
