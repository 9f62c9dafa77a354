import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest } from "../support/index.js";

/** Lays out what `npm install` of the packed file would, from the checkout's own copies of the dependencies. */
async function install(box) {
  const listed = await box.spawn("npm", ["pack", "--dry-run", "--json", "--ignore-scripts"], { cwd: checkout }).done;
  const [{ files }] = JSON.parse(listed.stdout);
  for (const { path } of files) cpSync(join(checkout, path), box.path("node_modules/hitctl", path));
  const { packages } = JSON.parse(readFileSync(join(checkout, "package-lock.json"), "utf8"));
  for (const [path, { dev, optional }] of Object.entries(packages)) {
    if (!path || dev || (optional && !existsSync(join(checkout, path)))) continue;
    cpSync(join(checkout, path), box.path(path), { recursive: true });
  }
  mkdirSync(box.path("node_modules/.bin"));
  symlinkSync("../hitctl/bin/hitctl", box.path("node_modules/.bin/hitctl"));
  return files.map(({ path }) => path);
}

/** What a clone has, with the checkout's dependencies in place of the ones that the build would download. */
function freshClone(box) {
  const clone = box.path("clone");
  for (const name of [
    "bin",
    "docs",
    "man",
    "native",
    "scripts",
    "src",
    ".gitignore",
    "package.json",
    "tsconfig.json",
  ]) {
    cpSync(join(checkout, name), join(clone, name), { recursive: true, filter: (path) => !path.endsWith(".7") });
  }
  symlinkSync(join(checkout, "node_modules"), join(clone, "node_modules"));
  return clone;
}

cliTest("npm install -g . in a clone puts hitctl and its manual on PATH", { programs: ["man"] }, async (box) => {
  const flags = ["--offline", "--no-audit", "--prefix", box.path("prefix")];
  expect(await box.spawn("npm", ["install", "-g", ...flags, "."], { cwd: freshClone(box) }).done).toMatchObject({
    status: 0,
  });

  const withPath = (script) => box.sh(`unset MANPATH; PATH='${box.path("prefix/bin")}':$PATH; ${script}`);
  expect((await withPath("command -v hitctl")).stdout).toBe(`${box.path("prefix/bin/hitctl")}\n`);
  expect(JSON.parse((await withPath("hitctl run -e syscall:exit_group --json -- true")).stdout).total).toBe(1);
  expect((await withPath("man -w hitctl && man -w 7 hitctl-gates")).stdout).toMatch(
    /\/hitctl\.1\n.*\/hitctl-gates\.7\n$/,
  );
});

cliTest("packing a clone makes every man page that package.json lists", async (box) => {
  const clone = freshClone(box);
  const packed = await box.spawn("npm", ["pack", "--dry-run", "--json", "--silent"], { cwd: clone }).done;
  const paths = JSON.parse(packed.stdout)[0].files.map(({ path }) => path);
  const { man } = JSON.parse(readFileSync(join(clone, "package.json"), "utf8"));
  expect(paths.filter((path) => path.startsWith("man/")).sort()).toEqual(man);
  expect(man).toContain("man/hitctl-gates.7");
});

cliTest("the package runs outside the checkout, and without koffi says what is missing", async (box) => {
  const files = await install(box);
  expect(files).toContain("man/hitctl.1");
  expect(files.filter((path) => /\.cache|^(src|test)\//.test(path))).toEqual([]);
  const finished = await box.sh("npm run --silent postinstall", { cwd: box.path("node_modules/hitctl") });
  expect(finished).toMatchObject({ status: 0, stderr: "" });

  const hitctl = (...args) => box.spawn(box.path("node_modules/.bin/hitctl"), args, { input: "" }).done;
  const count = ["run", "-e", "syscall:exit_group", "--json", "--", "true"];
  expect(readdirSync(box.path("node_modules/hitctl/dist"))).toContainEqual(
    expect.stringMatching(/-core-run-.*\.cache$/),
  );
  expect(JSON.parse((await hitctl(...count)).stdout)).toMatchObject({ total: 1 });

  for (const name of ["koffi", "@koromix"]) rmSync(box.path("node_modules", name), { recursive: true });
  expect(await hitctl("--help")).toMatchObject({ status: 0 });
  expect(JSON.parse((await hitctl("doctor", "--json")).stdout).backends[0]).toMatchObject({
    name: "bpf",
    works: false,
  });
  expect(await hitctl(...count)).toMatchObject({ status: 125, stdout: "", stderr: expect.stringContaining("koffi") });
});
