/**
 * Makes the V8 code caches of the parts in dist for this Node. V8 compiles a function when it is first called, so a cache that
 * is taken after some common commands holds what they need, and loads much sooner than one of a whole part.
 */
import { spawnSync } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import entry from "../bin/hitctl.cjs";

const { cachePathOf, compile, dist, read, run } = entry;

/** These leave nothing behind. One that fails on this machine still adds the functions that it reached. */
const trainingCommands = [
  "run --backend bpf -- true",
  "run --backend bpf -e uprobe:libnone:none -- true",
  "run --backend ptrace -- true",
  "run --backend ptrace --wait-tree -e syscall:* -e uprobe:libc:exit -- dd if=/dev/zero of=/dev/null bs=1 count=40",
  "run -e ust:none:* --json -- true",
  // With no rule, a counter attaches nothing.
  "counter create empty --backend bpf",
  "counter aggregate empty --json",
  "counter list",
  "counter destroy --all",
  "--version",
  "export",
  "list uprobe:libc:mall*",
  "trace -e syscall:exit_group -- true",
  `stat --backend bpf --tree ${process.pid} --duration 1ms`,
  `stat --backend bpf -e syscall:read --by fd --pid ${process.pid} --duration 1ms`,
];

/** Runs the command line in `process.argv`, and adds the functions that it calls to the caches that end in `draft`. */
function trainOne(draft) {
  run((part) => {
    const text = read(part);
    const cachePath = cachePathOf(text, process.argv[2]) + draft;
    const script = compile(text, cachePath);
    process.on("exit", () => writeFileSync(cachePath, script.createCachedData(), { flush: true, mode: 0o644 }));
    return script.runInThisContext();
  });
}

function trainAll() {
  const draft = `.${process.pid}`;
  const state = mkdtempSync(join(tmpdir(), "hitctl-training-"));
  // V8 rejects a cache that was made under other flags, so NODE_OPTIONS is left out, as bin/hitctl leaves it out.
  const env = { PATH: process.env.PATH, HITCTL_STATE_DIR: state };
  // An installation must not hang on a machine where tracing does.
  const options = { env, stdio: "ignore", timeout: 60_000, killSignal: "SIGKILL" };
  try {
    for (const command of trainingCommands) {
      const words = [fileURLToPath(import.meta.url), draft, ...command.split(" ")];
      if (spawnSync(process.execPath, words, options).error) break;
    }
    for (const name of readdirSync(dist)) {
      if (name.endsWith(draft)) renameSync(join(dist, name), join(dist, name.slice(0, -draft.length)));
    }
  } finally {
    rmSync(state, { recursive: true });
  }
}

function removeCachesExcept(digest) {
  for (const name of readdirSync(dist)) {
    if (name.includes(".cache") && !name.startsWith(digest)) rmSync(join(dist, name), { force: true });
  }
}

const [draft] = process.argv.splice(2, 1);
if (draft) {
  trainOne(draft);
} else {
  const core = read("core");
  if (!existsSync(cachePathOf(core, "run"))) trainAll();
  removeCachesExcept(core.digest);
}
