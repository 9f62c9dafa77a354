import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { exitStatusMeanings, statusFor } from "../../src/commands/framework/exit-status.ts";
import { caveatCodes } from "../../src/counting/caveats.ts";
import { errorCodes } from "../../src/common/errors.ts";
import { checkout, cliTest } from "../support/index.js";

const pagesIn = (folder) =>
  Object.fromEntries(readdirSync(folder).map((name) => [name, readFileSync(join(folder, name), "utf8")]));

cliTest("the man pages are current: npm run man rewrites them", async (box) => {
  const written = await box.spawn(process.execPath, ["scripts/man/write.mjs", box.path("man")], { cwd: checkout }).done;
  expect(written).toMatchObject({ status: 0, stderr: "" });
  const [fresh, committed] = [box.path("man"), join(checkout, "man")].map(pagesIn);
  expect(Object.keys({ ...fresh, ...committed }).filter((name) => fresh[name] !== committed[name])).toEqual([]);
});

cliTest("the man pages pass mandoc's lint", { programs: ["mandoc"] }, async (box) => {
  const linted = await box.sh("mandoc -T lint man/*", { cwd: checkout });
  expect(linted).toMatchObject({ status: 0, stdout: "", stderr: "" });
});

test("docs/errors.md has every exit status, error code and caveat, and no other", () => {
  const statusOf = (code) => (statusFor(code, true) === 125 ? statusFor(code, false) : statusFor(code, true));
  const rows = [
    ...exitStatusMeanings,
    ...Object.entries(errorCodes).map(([code, meaning]) => [`\`${code}\``, statusOf(code), meaning]),
    ...Object.entries(caveatCodes).map(([code, { inexact, meaning }]) => [
      `\`${code}\``,
      inexact ? "yes" : "no",
      meaning,
    ]),
  ];
  const documented = readFileSync(join(checkout, "docs/errors.md"), "utf8").match(/^\| [`\d].*/gm);
  expect(documented).toEqual(rows.map((cells) => `| ${cells.join(" | ")} |`));
});
