/**
 * Makes the V8 code cache of dist/bundle.cjs for this Node. V8 compiles a function when it is first called, so a cache that
 * is taken after some common commands holds what they need, and loads much sooner than one of the whole bundle.
 */
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import entry from "../bin/hitctl.cjs";

const { cachePath, compile, digest, run } = entry;

/** These leave nothing behind. One that fails on this machine still adds the functions that it reached. */
const trainingCommands = [
  "--version",
  "counter list",
  "counter aggregate none --json",
  "run --backend bpf -- true",
  "list uprobe:libc:mall*",
  "run --backend bpf -e uprobe:libnone:none -- true",
  `stat --backend bpf --tree ${process.pid} --duration 1ms`,
  `stat --backend bpf -e syscall:read --by fd --pid ${process.pid} --duration 1ms`,
  "run --backend ptrace -- true",
  "run -e ust:none:* --json -- true",
];

/** Runs the command line in `process.argv`, and adds the functions that it calls to the cache at `draft`. */
function trainOne(draft) {
  const script = compile(draft);
  process.on("exit", () => writeFileSync(draft, script.createCachedData(), { flush: true }));
  run(script);
}

function trainAll() {
  const draft = `${cachePath}.${process.pid}`;
  const state = mkdtempSync(join(tmpdir(), "hitctl-training-"));
  // V8 rejects a cache that was made under other flags, so NODE_OPTIONS is left out, as bin/hitctl leaves it out.
  const options = { env: { PATH: process.env.PATH, HITCTL_STATE_DIR: state }, stdio: "ignore" };
  try {
    for (const command of trainingCommands) {
      spawnSync(process.execPath, [fileURLToPath(import.meta.url), draft, ...command.split(" ")], options);
    }
    renameSync(draft, cachePath);
  } finally {
    rmSync(state, { recursive: true });
  }
}

function removeStaleCaches() {
  const dist = dirname(cachePath);
  for (const name of readdirSync(dist)) {
    if (name.includes(".cache") && !name.startsWith(digest)) rmSync(join(dist, name), { force: true });
  }
}

const [draft] = process.argv.splice(2, 1);
if (draft) {
  trainOne(draft);
} else {
  if (!existsSync(cachePath)) trainAll();
  removeStaleCaches();
}
