import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { workload } from "../support/index.js";

export const timed = (flags) => workload("timed", { flags });

/** Runs a workload that prints `ID LEAST MOST` for each call, and checks each call's duration against its line. */
export async function expectDurations(box, flags, id, command, options) {
  const file = box.path("result.json");
  const { stdout } = await box.ok(
    ["run", "--json", "-o", file, ...flags, "--by", `${id},duration`, "--", ...command],
    options,
  );
  const result = JSON.parse(readFileSync(file, "utf8"));
  const calls = stdout
    .trim()
    .split("\n")
    .map((line) => line.split(" ").map(Number));
  const measured = new Map(result.rows.map(({ key }) => [key[id], key.duration]));
  expect(result, JSON.stringify(result.caveats)).toMatchObject({ total: calls.length, exact: true });
  for (const [call, least, most] of calls) {
    expect(measured.get(call), `call ${call}`).toBeGreaterThanOrEqual(least);
    expect(measured.get(call), `call ${call}`).toBeLessThanOrEqual(most);
  }
  return result;
}
