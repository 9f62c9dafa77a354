import { mkdirSync } from "node:fs";
import { createInterface } from "node:readline";
import { onTestFinished } from "vitest";
import { Cleanup } from "../../src/common/cleanup.ts";
import { workload } from "../support/index.js";

/** x86-64 system call numbers. */
export const SYS = { write: 1, close: 3, access: 21, execve: 59, getppid: 110, getxattr: 191, execveat: 322 };

const hex = (text) => Buffer.from(text).toString("hex");
export const string = (text) => `s:${hex(text)}`;
export const untouchedString = (text) => `u:${hex(text)}`;
export const call = (count, name, ...args) => ["call", count, SYS[name] ?? name, ...args].join(" ");
export const puppet = () => workload("puppet");

/** A running puppet. `tell` gives it orders, and resolves with the answer to the last. */
export async function startPuppet(box, wrapper = []) {
  const [program, ...args] = [...wrapper, puppet()];
  const child = box.spawn(program, args);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  const answer = async () => {
    const { value, done } = await lines.next();
    if (done) throw new Error("the puppet ended");
    return value;
  };
  await answer();
  async function tell(...orders) {
    child.stdin.write(orders.map((order) => `${order}\n`).join(""));
    let last;
    for (let left = orders.length; left > 0; left--) last = await answer();
    return last;
  }
  return { pid: child.pid, child, tell };
}

/** Rows as { "key,values": value }. */
export const valuesOf = ({ rows }) =>
  Object.fromEntries(
    rows.map((row) => [
      Object.values(row.key ?? row.index)
        .map(String)
        .join(),
      row.value,
    ]),
  );

export const caveatsOf = ({ caveats }) => caveats.map(({ code }) => code);

/** What the back end needs to run inside the test, for cases too many to start a process for each. */
export function inProcess(box) {
  const directory = box.path("in-process");
  mkdirSync(directory);
  const cleanup = new Cleanup();
  onTestFinished(() => cleanup.close());
  return { context: { ownDirectory: () => directory, notice() {} }, cleanup };
}
