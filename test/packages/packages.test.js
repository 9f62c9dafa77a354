/** The .deb and the tarball. They are built once, for this machine's architecture and without compression. */
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect } from "vitest";
import { architectures, nodeVersion } from "../../scripts/package/architectures.mjs";
import { releasePath, releases } from "../formats/releases.js";
import { checkout, cliTest, kernelTest, onDemand } from "../support/index.js";
import { ustTest } from "../ust/support.js";
import { machineWithoutNode } from "./machine.js";

const [architecture] = Object.entries(architectures).find(([, { cpu }]) => cpu === process.arch);
const script = join(checkout, "scripts/package/main.mjs");
const directory = mkdtempSync(join(tmpdir(), "hitctl-packages-"));
afterAll(() => rmSync(directory, { recursive: true }));

let built;
function packages() {
  const flags = ["--arch", architecture, "--no-compression", "--output", directory];
  built ??= execFileSync(process.execPath, [script, ...flags], { encoding: "utf8" }).split("\n");
  return { tarball: built[0], deb: built[1] };
}

/** Unpacks the tarball under a name of the user's choice. Returns its launcher. */
function unpack(box, name) {
  mkdirSync(box.path(name));
  execFileSync("tar", ["-xf", packages().tarball, "--strip-components=1", "-C", box.path(name)]);
  return box.path(name, "bin/hitctl");
}

/** Makes one counter that is pinned and one in the holder. `expectCounted` makes hits, and checks all of them so far. */
async function twoCounters(box, hitctl) {
  const { pid, order } = await onDemand(box);
  await hitctl(`counter create pinned --backend bpf -e syscall:lseek --pid ${pid}`);
  await hitctl(`counter create held -e perf:page-faults --pid ${pid}`);
  const holder = (await hitctl("holder status")).pid;
  let total = 0;
  async function expectCounted(reader) {
    await order("calls", 25);
    await order("faults", 25);
    total += 25;
    for (const name of ["pinned", "held"]) {
      expect(await reader(`counter aggregate ${name}`), name).toMatchObject({ exact: true, total });
    }
    expect(await reader("holder status")).toMatchObject({ pid: holder });
  }
  await expectCounted(hitctl);
  return { pid, order, expectCounted };
}

/** Runs a command with --json, and gives its last document. */
const commandsOf = (box, launcher) => async (command) => {
  const { status, stdout, stderr } = await box.spawn(launcher, [...command.split(" "), "--json"], { input: "" }).done;
  expect(status, stderr).toBe(0);
  return JSON.parse(stdout.trimEnd().split("\n").at(-1));
};

const needs = {
  programs: ["dpkg-deb", "unshare", "nsenter", "sudo", "man", "zsh", "fish", "systemd-analyze"],
  timeout: 300_000,
};

kernelTest("the .deb works without Node, upgrades with its counts, and leaves nothing", needs, async (box) => {
  const { root, user, written } = await machineWithoutNode(box);
  cpSync(packages().deb, box.path("hitctl.deb"));
  // The trigger of man-db would index every page on the machine.
  const install = "dpkg --no-triggers --force-unsafe-io -i hitctl.deb";
  await root(`${install}; dpkg --verify hitctl`);
  expect(
    await root("find $(dpkg -L hitctl | grep hitctl) -maxdepth 0 ! -type l \\( ! -user root -o -perm /022 \\)"),
  ).toBe("");
  expect(await root("command -v node || find /etc/systemd -name 'hitctl*'")).toBe("");
  // systemd finds the units by name, and their command line finds hitctl.
  await root("systemd-analyze verify --man=no --recursive-errors=no hitctl-apply.service hitctl-serve.service");
  await root("mkdir /etc/hitctl; echo '{version: 1, counters: {}}' >/etc/hitctl/apply.yaml");
  await root("$(sed -n s/^ExecStart=//p /usr/lib/systemd/system/hitctl-apply.service); rm -r /etc/hitctl");

  expect(await user("sudo hitctl run -- ls 2>&1")).toMatch(/^hitctl\.deb$.*^syscall:exit_group +1$.*exact, bpf/ms);
  const count = "hitctl run -e syscall:exit_group --json -- true";
  expect(JSON.parse(await user(`sudo ${count}`))).toMatchObject({ backend: "bpf", exact: true, total: 1 });
  expect(JSON.parse(await user(count))).toMatchObject({ backend: "ptrace", exact: true, total: 1 });
  // Both users found the code caches that the installation made.
  expect(await root("find /var/cache /home -maxdepth 3 -name hitctl")).toBe("");

  expect(await user("man hitctl")).toMatch(/^HITCTL\(1\)/i);
  expect(await user("man -w 7 hitctl-gates")).toBe("/usr/share/man/man7/hitctl-gates.7.gz\n");
  expect(await user(". /usr/share/bash-completion/completions/hitctl; complete -p hitctl")).toContain("-F");
  expect(await user("zsh -fc 'autoload compinit; compinit -D; echo $_comps[hitctl]'")).toBe("_hitctl\n");
  expect(await user("fish -c 'complete -C \"hitctl coun\"'")).toMatch(/^counter\b/);
  expect(await user("grep '^=== ' /usr/share/doc/hitctl/copyright")).toMatch(/hitctl.*Node\.js.*commander.*koffi/s);

  const hitctl = async (command) => JSON.parse(await root(`hitctl ${command} --json`));
  const { expectCounted } = await twoCounters(box, hitctl);
  await root(install);
  await expectCounted(hitctl);
  await hitctl("counter destroy --all");

  await root("rm /usr/lib/hitctl/dist/*-other-*.cache; hitctl --version; ls /var/cache/hitctl/code/*.cache");
  await root("dpkg --no-triggers --purge hitctl");
  // The state directory of the commands that ran under sudo is in /run, and goes at the next boot.
  expect(await written()).toContain("var/lib/dpkg/status");
  expect((await written()).filter((path) => path.includes("hitctl") && !`${box.dir}/`.includes(path))).toEqual([]);
});

cliTest(
  "the tarball works from any folder and through a link, with its own Node alone",
  { programs: ["dpkg-deb"] },
  async (box) => {
    const launcher = unpack(box, "any folder");
    expect(readdirSync(box.path("any folder/bin"))).toEqual(["hitctl"]);
    mkdirSync(box.path("links"));
    symlinkSync("../any folder/bin/hitctl", box.path("links/hitctl"));
    writeFileSync(box.path("links/node"), "#!/bin/sh\nexit 99\n", { mode: 0o755 });

    const facts = "sh -c 'grep ^SigIgn /proc/self/status; ulimit -n; echo $NODE_OPTIONS $PATH'";
    const start = `PATH='${box.path("links")}':/usr/bin; ulimit -Sn 345; trap '' HUP; export NODE_OPTIONS=--kept`;
    const direct = await box.sh(`${start}; ${facts}`);
    expect(direct.stdout).toMatch(/^SigIgn:\s+0*1\n345\n--kept /);
    for (const name of ["hitctl", `cd / && '${launcher}'`, "cd any*/bin && ./hitctl"]) {
      const { status, stdout, stderr } = await box.sh(`${start}; ${name} run -o /dev/null -- ${facts}`);
      expect({ status, stdout }, stderr).toEqual({ status: 0, stdout: direct.stdout });
    }

    rmSync(box.path("any folder/lib/hitctl/node"), { recursive: true });
    expect(await box.spawn(launcher, ["--version"]).done).toMatchObject({
      status: 125,
      stderr: expect.stringContaining("Node.js is missing"),
    });
  },
);

cliTest("the binaries need no newer libraries than RHEL 8 has", { programs: ["dpkg-deb", "readelf"] }, async (box) => {
  const home = "package/lib/hitctl";
  unpack(box, "package");
  const { stdout } = await box.sh(`readelf -VW ${home}/node/bin/node $(find ${home} -name '*.node') | grep 'Name: '`);
  for (const [prefix, newest] of Object.entries({ "GLIBC_2.": 28, "GLIBCXX_3.4.": 25, "CXXABI_1.3.": 11 })) {
    const needed = stdout.split(prefix).slice(1).map(parseFloat);
    expect(needed).not.toEqual([]);
    expect(Math.max(...needed), prefix).toBeLessThanOrEqual(newest);
  }
});

ustTest(
  "a holder goes on when the installation that started it is removed",
  { programs: ["dpkg-deb"] },
  async (box) => {
    const [old, present] = [unpack(box, "old"), join(checkout, "bin/hitctl")].map((path) => commandsOf(box, path));
    const app = await box.app("2.13");
    await old("notifier add ends -e ust:myapp:request_end --filter id==3 --capture ms");
    const { pid, order } = await onDemand(box);
    rmSync(box.path("old"), { recursive: true });

    // The holder has yet to load the decoder of captures, and the sampler's thread with its own copy of the addon.
    await app.ask("fire 10");
    expect(await present("notifier watch --drain")).toMatchObject({ exact: true, delivered: 1 });
    await present(`tprof start -e page-faults --pid ${pid} -o profile`);
    await order("faults", 7);
    expect(await present("tprof stop")).toMatchObject({ exact: true, sample: 7 });
  },
);

kernelTest(
  "counters go on from an earlier release's npm install to the package",
  { programs: ["dpkg-deb"] },
  async (box) => {
    const packaged = commandsOf(box, unpack(box, "package"));
    const release = join(releasePath(releases.at(-1)), "../..");
    for (const name of ["bin", "dist"]) cpSync(join(release, name), box.path("npm", name), { recursive: true });
    symlinkSync(join(release, "node_modules"), box.path("npm/node_modules"));

    const { expectCounted } = await twoCounters(box, commandsOf(box, box.path("npm/bin/hitctl")));
    rmSync(box.path("npm"), { recursive: true });
    await expectCounted(packaged);
  },
);

cliTest("--node packs a release of Node.js that the builder has", async (box) => {
  const name = `node-v${process.versions.node}-linux-${process.arch}`;
  cpSync(process.execPath, box.path(name, "bin/node"));
  writeFileSync(box.path(name, "LICENSE"), "The licence of this release.\n");
  await box.sh(`tar -cf ${name}.tar.gz -I 'gzip -1' ${name}`);
  const flags = ["--format", "tarball", "--no-compression", "--output", "out", "--node", `${name}.tar.gz`];
  const build = (...more) => box.spawn(process.execPath, [script, ...flags, ...more]).done;

  expect(await build()).toMatchObject({ status: 1, stdout: "", stderr: expect.stringContaining("narrow --arch") });
  expect(await build("--arch", architecture)).toMatchObject({ status: 0 });
  const { stdout } = await box.sh(
    "tar -xf out/* && cd hitctl-* && lib/hitctl/node/bin/node -v && grep -A2 '^=== Node' share/doc/hitctl/copyright",
  );
  expect(stdout).toBe(`${process.version}\n=== Node.js ${process.versions.node} ===\n\nThe licence of this release.\n`);
});

cliTest("a download with the wrong hash is refused", async (box) => {
  const archive = box.path(`hitctl/downloads/node-linux-${process.arch}-${nodeVersion}.tgz`);
  cpSync(script, archive);
  const flags = ["--arch", architecture, "--output", "out"];
  const { status, stderr } = await box.spawn(process.execPath, [script, ...flags], { env: { XDG_CACHE_HOME: box.dir } })
    .done;
  expect([status, stderr]).toEqual([1, expect.stringContaining(`${archive} has the hash`)]);
  expect(readdirSync(box.path("out"))).toEqual([]);
});
