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

cliTest("the package runs outside the checkout, and without koffi says what is missing", async (box) => {
  const files = await install(box);
  expect(files).toContain("man/hitctl.1");
  expect(files.filter((path) => /\.cache|^(src|test)\//.test(path))).toEqual([]);
  const finished = await box.sh("npm run --silent postinstall", { cwd: box.path("node_modules/hitctl") });
  expect(finished).toMatchObject({ status: 0, stderr: "" });

  const hitctl = (...args) => box.spawn(box.path("node_modules/.bin/hitctl"), args, { input: "" }).done;
  const count = ["run", "-e", "syscall:exit_group", "--json", "--", "true"];
  expect(readdirSync(box.path("node_modules/hitctl/dist")).filter((name) => name.endsWith(".cache"))).toHaveLength(1);
  expect(JSON.parse((await hitctl(...count)).stdout)).toMatchObject({ total: 1 });

  for (const name of ["koffi", "@koromix"]) rmSync(box.path("node_modules", name), { recursive: true });
  expect(await hitctl("--help")).toMatchObject({ status: 0 });
  expect(JSON.parse((await hitctl("doctor", "--json")).stdout).backends[0]).toMatchObject({
    name: "bpf",
    works: false,
  });
  expect(await hitctl(...count)).toMatchObject({ status: 125, stdout: "", stderr: expect.stringContaining("koffi") });
});
