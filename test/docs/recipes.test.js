import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, kernelTest } from "../support/index.js";

const read = (path) => readFileSync(join(checkout, path), "utf8");

for (const recipe of read("docs/guides/recipes.md").split(/^## /m).slice(1)) {
  const [script, output] = ["sh", "text"].map((kind) => new RegExp(`\`\`\`${kind}\n(.*?)\`\`\``, "s").exec(recipe)[1]);
  kernelTest(`recipe: ${recipe.split("\n", 1)}`, { programs: ["jq", "cc"] }, async (box) => {
    const { status, stdout, stderr } = await box.sh(`set -e\n${script}`);
    expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: output });
  });
}
