import { readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect } from "vitest";
import { hitctlPath, isGuest, until, workload } from "../support/index.js";

const KINDS = [..."tpfc"];

/** Each of stdin, stdout and stderr as a terminal, a pipe, a file and closed; see test/workloads/streams.c. */
export const allStreams = KINDS.flatMap((a) => KINDS.flatMap((b) => KINDS.map((c) => a + b + c)));

/** The 16 of them in which any two streams still meet in every way. */
export const pairedStreams = allStreams.filter(
  (kinds) => [...kinds].reduce((sum, kind) => sum + KINDS.indexOf(kind), 0) % 4 === 0,
);

/** As a user sees it: without colours, and with plain line ends. */
const plain = (text) => stripVTControlCharacters(text).replaceAll("\r\n", "\n");

/**
 * Starts a command on a terminal, with hitctl on PATH. `ended()` gives { status, screen, stdout, stderr }, where a
 * stream that is the terminal has all of `screen`, and one that is closed is undefined.
 */
export function onTerminal(box, kinds, command, { env, ...options } = {}) {
  const PATH = `${join(hitctlPath, "..")}:${box.env.PATH}`;
  const environment = { PATH, TERM: "xterm", LC_ALL: "C.UTF-8", HOME: box.dir, ...env };
  const child = box.spawn(workload("streams"), [kinds, ...command], { env: environment, ...options });
  const screen = () => plain(child.output.stdout);
  const stream = (kind, suffix) =>
    kind === "c" ? undefined : kind === "t" ? screen() : readFileSync(box.path(`${kinds}.${suffix}`), "utf8");
  let status;
  void child.done.then((end) => (status = end.status));
  return {
    screen,
    hasEnded: () => status !== undefined,
    type: (keys) => child.stdin.write(keys),
    async ended() {
      await until(() => status !== undefined, `${command.join(" ")} to end, with the streams ${kinds}`);
      return { status, screen: screen(), stdout: stream(kinds[1], "out"), stderr: stream(kinds[2], "err") };
    },
  };
}

/** Runs `check(kinds)` for each, two at a time where there are two cores. */
export async function forEachOf(streams, check) {
  const queue = [...streams];
  const work = async () => {
    while (queue.length > 0) await check(queue.shift());
  };
  await Promise.all(isGuest ? [work()] : [work(), work()]);
}

/** Says what its stdin held, on each of its outputs. No closed stream changes its status. */
const WORKLOAD = ["sh", "-c", 'read -r line; echo "out:$line"; echo "err:$line" >&2; exit 7'];

/**
 * Checks a command that wraps a workload. `report` matches its report, which is a table unless `json` is set. `flags`
 * gives its words before `--`, for the streams that it is run with.
 */
export async function checkWrapper(box, kinds, { flags, json, report }) {
  const command = ["hitctl", ...flags(kinds), ...(json ? ["--json"] : []), "--", ...WORKLOAD];
  const { status, stdout, stderr } = await onTerminal(box, kinds, command).ended();
  const line = kinds[0] === "c" ? "" : "in";
  const has = (text, part) => text === undefined || expect(text, kinds).toMatch(part);
  has(stderr, `err:${line}\n`);
  has(json ? stderr : stdout, `out:${line}\n`);
  if (json && stdout === undefined) {
    has(stderr, /^\{.*"code":"IO_ERROR".*\}\n$/m);
    return expect(status, kinds).toBe(125);
  }
  has(json ? stdout : stderr, report);
  if (json && !kinds.endsWith("tt")) expect(JSON.parse(stdout).workload, kinds).toEqual({ exit_code: 7, signal: null });
  if (!json && !kinds.endsWith("tt") && stdout !== undefined) expect(stdout, kinds).toBe(`out:${line}\n`);
  expect(status, kinds).toBe(7);
}
