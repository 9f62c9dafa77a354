import { join } from "node:path";
import { checkout } from "../support/index.js";

export const source = (name) => join(checkout, "test/probes/sources", name);

export const codesOf = ({ caveats }) => caveats.map(({ code }) => code);

/** A result as `[total, ...caveat codes]`. */
export const summary = (result) => [result.total, ...codesOf(result)];

/** Runs a shell script that must succeed. */
export async function shell(box, script, options) {
  const { status, stdout, stderr } = await box.sh(script, options);
  if (status !== 0) throw new Error(`${script}: status ${status}\n${stderr}`);
  return stdout;
}

export const count = (box, probe, command, options) =>
  box.json(["run", "-e", probe, "--", "sh", "-c", command], options);
