import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { test } from "vitest";
import { isGuest, isRoot, isThorough } from "./paths.js";
import { sandbox } from "./sandbox.js";

export const hasProgram = (name) =>
  process.env.PATH.split(delimiter).some((directory) => existsSync(join(directory, name)));

/** Skips the test, saying why. In CI root has all it needs, so there a skip is a failure. */
export function skipBecause(context, reason) {
  if (process.env.CI && isRoot) throw new Error(`cannot skip in CI: ${reason}`);
  context.skip(reason);
}

function testWith(defaults) {
  return (name, ...rest) => {
    const body = rest.pop();
    const { root, guest, programs = [], timeout, ...boxOptions } = { ...defaults, ...rest[0] };
    test(name, { ...(timeout && { timeout }) }, async (context) => {
      if (guest && !isGuest) context.skip("runs in the test guest: npm run test:guest");
      if (root && !isRoot) skipBecause(context, "needs root");
      const missing = programs.filter((program) => !hasProgram(program));
      if (missing.length > 0) skipBecause(context, `needs ${missing.join(" and ")}`);
      await body(sandbox(boxOptions), context);
    });
  };
}

/** `cliTest(name, [{ programs, guest, unprivileged, env, timeout }], async (box, context) => ...)`, for any user. */
export const cliTest = testWith({});

/** The same, for a test that needs root. */
export const kernelTest = testWith({ root: true });

/** The same, for one of which the guest's kernel would tell little more. Only a thorough run has time for it there. */
export const hostTest = isGuest && !isThorough ? (name) => test.skip(name) : kernelTest;
