/** Where no install script has run, as under npm 12, a command's first run leaves a code cache for its user. */
import {
  chmodSync,
  chownSync,
  cpSync,
  existsSync,
  mkdirSync,
  readdirSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { checkout, cliTest, kernelTest, NOBODY } from "../support/index.js";

/** An installation that has no caches, and that nobody cannot write to. Returns the words of a command that counts. */
function install(box) {
  const filter = (path) => !/\.(cache|map)/.test(path.slice(checkout.length));
  for (const name of ["bin", "dist"]) cpSync(join(checkout, name), box.path("copy", name), { recursive: true, filter });
  symlinkSync(join(checkout, "node_modules"), box.path("copy/node_modules"));
  Object.assign(box.env, { HOME: box.dir, XDG_CACHE_HOME: "" });
  return "copy/bin/hitctl run -e syscall:exit_group --json -- sh -c 'echo said >&2; exit 7'";
}

function expectUndisturbed({ status, stdout, stderr }) {
  expect([status, stderr.replace(/^hitctl: .*\n/gm, "")]).toEqual([7, "said\n"]);
  expect(JSON.parse(stdout)).toMatchObject({ exact: true, total: 1 });
}

/** A cache that is missing, refused or rejected by V8 is written anew, and so has another inode. */
const inodesIn = (directory) => readdirSync(directory).map((name) => statSync(join(directory, name)).ino);

cliTest("first runs, even at once, leave caches that later runs use", { unprivileged: true }, async (box) => {
  const count = install(box);
  const directory = box.path(".cache/hitctl/code");
  await box.sh("copy/bin/hitctl run --help; copy/bin/hitctl run --no-such-flag");
  expect(existsSync(directory)).toBe(false);

  (await Promise.all([box.sh(count), box.sh(count), box.sh(count)])).forEach(expectUndisturbed);
  const names = readdirSync(directory);
  expect(names).toEqual(["core", "rest"].map((part) => expect.stringMatching(`-${part}-run-.*\\.cache$`)));
  const made = inodesIn(directory);
  expectUndisturbed(await box.sh(count));
  expect(inodesIn(directory)).toEqual(made);

  // One that others could have changed is not loaded, and a damaged one is replaced.
  chmodSync(join(directory, names[0]), 0o666);
  writeFileSync(join(directory, names[1]), "damaged");
  expectUndisturbed(await box.sh(count));
  inodesIn(directory).forEach((inode, i) => expect(inode).not.toBe(made[i]));
});

cliTest("a cache that cannot be written changes nothing", { unprivileged: true }, async (box) => {
  const count = install(box);
  expectUndisturbed(await box.sh(`HOME=/proc ${count}`));
  expectUndisturbed(await box.sh(`ulimit -f 64; ${count}`));
  expect(readdirSync(box.path(".cache/hitctl/code"))).toEqual([]);
});

kernelTest(
  "root keeps out of the HOME that sudo kept, and loads no other user's file",
  { programs: ["unshare"] },
  async (box) => {
    const count = install(box);
    mkdirSync(box.path("var-cache"));
    const asRoot = () => box.spawn("unshare", ["-m", "sh", "-c", `mount --bind var-cache /var/cache && ${count}`]).done;
    const directory = box.path("var-cache/hitctl/code");
    expectUndisturbed(await asRoot());
    expect(existsSync(box.path(".cache"))).toBe(false);

    const [path] = readdirSync(directory).map((name) => join(directory, name));
    chownSync(path, NOBODY, NOBODY);
    expectUndisturbed(await asRoot());
    expect(statSync(path).uid).toBe(0);
  },
);

kernelTest("root does not make a missing /var/cache, which others need too", { programs: ["unshare"] }, async (box) => {
  const count = install(box);
  mkdirSync(box.path("var"));
  expectUndisturbed(await box.spawn("unshare", ["-m", "sh", "-c", `mount --bind var /var && ${count}`]).done);
  expect(readdirSync(box.path("var"))).toEqual([]);
});
