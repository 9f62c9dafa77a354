import { expect } from "vitest";
import { hitctlPath } from "../support/index.js";

export const underStrace = (box, flags, args) =>
  box.spawn("strace", ["-o", box.path("trace"), ...flags, process.execPath, `${hitctlPath}.cjs`, ...args]).done;

/** Kills hitctl as it is about to `rename` or `unlink` that file of the state directory. */
export async function killedAt(box, call, file, args) {
  const calls = `/^${call}`;
  const flags = ["-P", box.path("state", file), "-e", `trace=${calls}`, "-e", `inject=${calls}:signal=KILL`];
  expect(await underStrace(box, flags, args)).toMatchObject({ status: 137 });
}
