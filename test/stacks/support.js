import { readFileSync } from "node:fs";
import { join } from "node:path";
import { checkout, hitctlPath, workload } from "../support/index.js";

export { codesOf, shell } from "../probes/support.js";

const sourcePath = join(checkout, "test/workloads/stacks.c");

/** test/workloads/stacks.c, with no frame pointers. */
export const stacks = (...flags) => workload("stacks", { flags: ["-O2", "-fomit-frame-pointer", ...flags] });
export const source = (name) => join(checkout, "test/stacks/sources", name);

/** Such as `stacks.c:33`, for the line that has this comment. */
export const lineOf = (comment) =>
  `stacks.c:${
    readFileSync(sourcePath, "utf8")
      .split("\n")
      .findIndex((line) => line.includes(`/* ${comment} */`)) + 1
  }`;

/** Runs 100 copies of the program, one after another, under a hitctl that may open only 80 files. */
export function withManyPrograms(box, words) {
  const each = "for i in $(seq 0 99); do";
  const script = `${each} cp ${stacks()} app$i; done; ulimit -n 80; exec "$0" ${words} -- sh -c '${each} ./app$i; done'`;
  return box.spawn("bash", ["-c", script, hitctlPath]).done;
}

export const getppid = ["-e", "syscall:getppid"];

/** The C library's own frames differ between its versions, and with its debug file, so only a program's are kept. */
const OWN =
  /^(main|mark|seventy|thirty|inlined|descend|handler|interrupted|in_\w+|realigned|compare|sorted|compiled|made .*|clocked|forked|loaded|_start|\[truncated]|\[no .*])( \(.*\))?$/;

export const ownFrames = (stack) => stack.filter((frame) => OWN.test(frame)).join(" < ");

/** A result's values by its own frames in one part of the key. */
export function byStack({ rows }, name = "ustack") {
  const values = {};
  for (const { key, value } of rows) {
    const text = Array.isArray(key[name]) ? ownFrames(key[name]) : key[name];
    values[text] = (values[text] ?? 0) + value;
  }
  return values;
}

/** The stacks of the scene `awkward`, from `mark` on. */
export const awkwardStacks = [
  "mark < handler < interrupted < main < _start",
  "mark < realigned < main < _start",
  "mark < compare < sorted < main < _start",
  "mark < in_thread",
];

/** Folded lines as `{ frames, value }`, innermost first. */
export const unfolded = (text) =>
  [...text.matchAll(/^(.*) (\d+)$/gm)].map(([, frames, value]) => ({
    frames: frames.split(";").reverse(),
    value: Number(value),
  }));
