import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { checkout, kernelTest } from "../support/index.js";

const read = (path) => readFileSync(join(checkout, path), "utf8");
const pages = readdirSync(join(checkout, "docs")).filter((name) => name.endsWith(".md"));

for (const recipe of read("docs/recipes.md").split(/^## /m).slice(1)) {
  const [script, output] = ["sh", "text"].map((kind) => new RegExp(`\`\`\`${kind}\n(.*?)\`\`\``, "s").exec(recipe)[1]);
  kernelTest(`recipe: ${recipe.split("\n", 1)}`, { programs: ["jq", "cc"] }, async (box) => {
    const { status, stdout, stderr } = await box.sh(`set -e\n${script}`);
    expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: output });
  });
}

test("the README lists every page, and no link is broken", () => {
  const linksOf = (path) =>
    [...read(path).matchAll(/\]\((?!https?:|#)([^)#]+)/g)].map(([, target]) => join(dirname(path), target));
  const paths = pages.map((page) => `docs/${page}`);
  expect(linksOf("README.md")).toEqual(expect.arrayContaining(paths));
  expect(["README.md", ...paths].flatMap(linksOf).filter((target) => !existsSync(join(checkout, target)))).toEqual([]);
});
