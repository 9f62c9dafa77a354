import { execFileSync } from "node:child_process";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { marked } from "marked";
import { expect, test } from "vitest";
import { checkout } from "../support/index.js";

const read = (path) => readFileSync(join(checkout, path), "utf8");
const exists = (path) => existsSync(join(checkout, path));

const pages = readdirSync(join(checkout, "docs"), { recursive: true })
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);

function tokensOf(page, type) {
  const found = [];
  marked.walkTokens(marked.lexer(read(page)), (token) => token.type === type && found.push(token));
  return found;
}

/** As GitHub makes them. */
const anchorsOf = (page) =>
  tokensOf(page, "heading").map(({ text }) =>
    text
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const linksOf = (page) =>
  tokensOf(page, "link")
    .filter(({ href }) => !/^\w+:/.test(href))
    .map(({ href }) => {
      const [file, anchor] = href.split("#");
      return { page, target: file ? join(dirname(page), file) : page, anchor };
    });

/** Each distinct match in the code, the tests, the units and the man pages of the commands. */
function mentions(pattern) {
  const places = ["src", "bin", "scripts", "systemd", "bench", "test", "examples", "man", "eslint.config.js"];
  const words = ["-rIohE", "--exclude=*.7", "--exclude-dir=node_modules", pattern, ...places];
  return [...new Set(execFileSync("grep", words, { cwd: checkout, encoding: "utf8" }).trim().split("\n"))];
}

test("every link of the README and the manual leads to a file, and to a heading in it", () => {
  const links = ["README.md", "bench/README.md", ...pages].flatMap(linksOf);
  const isBroken = ({ target, anchor }) => !exists(target) || (anchor && !anchorsOf(target).includes(anchor));
  expect(links.filter(isBroken)).toEqual([]);
});

test("the manual's index lists every page", () => {
  const listed = linksOf("docs/README.md").map(({ target }) => target);
  expect(pages.filter((page) => !listed.includes(page))).toEqual(["docs/README.md"]);
});

test("every page that the code names exists", () => {
  expect(mentions("\\bdocs/[a-z/-]+\\.md").filter((path) => !exists(path))).toEqual([]);
});

test("every man page that the code names is installed", () => {
  const { man } = JSON.parse(read("package.json"));
  const isInstalled = (mention) => {
    const [name] = /hitctl[a-z-]*/.exec(mention.replace("\\fR", "").replaceAll("\\-", "-"));
    const [section] = /\d/.exec(mention) ?? [""];
    return man.some((path) => path.startsWith(`man/${name}.${section}`));
  };
  const named = mentions(String.raw`hitctl[a-z\\-]*(fR)?\([17]\)|\bman ([17] )?hitctl[a-z-]*`);
  expect(named.filter((mention) => !isInstalled(mention))).toEqual([]);
});
