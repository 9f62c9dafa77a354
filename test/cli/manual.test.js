import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { exitStatusMeanings, statusFor } from "../../src/commands/framework/exit-status.ts";
import { caveatCodes } from "../../src/counting/caveats.ts";
import { errorCodes } from "../../src/common/errors.ts";
import { checkout, cliTest } from "../support/index.js";

const pagesIn = (directory) =>
  Object.fromEntries(readdirSync(directory).map((name) => [name, readFileSync(join(directory, name), "utf8")]));

async function writeSection(box, section) {
  const words = ["scripts/man/write.mjs", section, box.path("man")];
  expect(await box.spawn(process.execPath, words, { cwd: checkout }).done).toMatchObject({ status: 0, stderr: "" });
}

cliTest("the man pages and their list in package.json are current: npm run man rewrites them", async (box) => {
  await writeSection(box, "1");
  const [fresh, committed] = [box.path("man"), join(checkout, "man")].map(pagesIn);
  const commandPages = Object.keys({ ...fresh, ...committed }).filter((name) => name.endsWith(".1"));
  expect(commandPages.filter((name) => fresh[name] !== committed[name])).toEqual([]);

  await writeSection(box, "7");
  const { man } = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8"));
  expect(man).toEqual(
    readdirSync(box.path("man"))
      .sort()
      .map((name) => `man/${name}`),
  );
});

cliTest("the man pages pass mandoc's lint", { programs: ["mandoc"] }, async (box) => {
  for (const section of ["1", "7"]) await writeSection(box, section);
  const linted = await box.sh("mandoc -T lint man/*", { cwd: box.path(".") });
  expect(linted).toMatchObject({ status: 0, stdout: "", stderr: "" });
});

test("docs/reference/errors.md has every exit status, error code and caveat, and no other", () => {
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
  const documented = readFileSync(join(checkout, "docs/reference/errors.md"), "utf8").match(/^\| [`\d].*/gm);
  expect(documented).toEqual(rows.map((cells) => `| ${cells.join(" | ")} |`));
});
