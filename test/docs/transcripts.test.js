/** Types the commands of the `console` blocks at a terminal, and compares what it shows with the page. */
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest, kernelTest } from "../support/index.js";
import { onTerminal } from "../terminal/support.js";

const stepsOf = (page) =>
  [...readFileSync(join(checkout, page), "utf8").matchAll(/```console\n(.*?)```/gs)]
    .flatMap(([, block]) => block.split(/^\$ /m).slice(1))
    .map((step) => {
      const [command, ...output] = step.split("\n");
      return { command, shown: output.join("\n") };
    });

/** Advice that comes only without root, or when the machine is slow. */
const NOTICES = /^(hitctl: (counting with ptrace|the command stopped twice|.* slowed the command)|note: .*ptrace).*$/gm;

/** The lines of an output, without its times and the widths that follow from them. */
const linesOf = (text) =>
  text
    .replace(NOTICES, "")
    .replace(/\b[\d.]+(ns|us|ms|s)\b/g, "TIME")
    .split("\n")
    .map((line) => line.replace(/─+/g, "─").replace(/ +/g, " ").trim())
    .filter(Boolean);

/** Takes the lines of `actual` that a line `...` of the page stands for, and puts that in their place. */
function elide(actual, shown) {
  const at = shown.indexOf("...");
  return at < 0 ? actual : [...actual.slice(0, at), "...", ...actual.slice(actual.length - (shown.length - at - 1))];
}

async function follow(box, page, backend) {
  const steps = stepsOf(page);
  expect(steps.length).toBeGreaterThanOrEqual(3);
  for (const { command, shown } of steps) {
    // The loader would look for libraries there, and add to the counts.
    const env = { LD_LIBRARY_PATH: undefined };
    const { status, screen } = await onTerminal(box, "ttt", ["sh", "-c", `stty cols 132; ${command}`], { env }).ended();
    const expected = linesOf(shown.replaceAll("(exact, bpf)", `(exact, ${backend})`));
    expect(elide(linesOf(screen), expected), command).toEqual(expected);
    expect(status, command).toBe(shown.includes("gate failed") ? 123 : 0);
  }
}

const copyExample = (box) => cpSync(join(checkout, "examples/tutorial"), box.dir, { recursive: true });
const programs = ["make", "cc"];

kernelTest("the README's first commands", { programs }, async (box) => {
  copyExample(box);
  expect(await box.sh("make")).toMatchObject({ status: 0 });
  await follow(box, "README.md", "bpf");
});

kernelTest("the tutorial, as root", { programs }, async (box) => {
  copyExample(box);
  await follow(box, "docs/tutorial.md", "bpf");
});

cliTest("the tutorial, as an ordinary user", { programs, unprivileged: true }, async (box) => {
  copyExample(box);
  await follow(box, "docs/tutorial.md", "ptrace");
});
