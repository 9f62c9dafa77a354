/**
 * When a group closes, 2.13 frees its system call tables and only then unlinks the notifiers that are still enabled,
 * which corrupts the kernel's heap. hitctl disables them first. Should it be killed, a waiting shell keeps them open
 * and starts lttng-guardian.worker.ts to do that.
 */
import type * as ChildProcess from "node:child_process";
import { closeSync, openSync } from "node:fs";
import { createRequire } from "node:module";
import { HitctlError } from "../../../../common/errors.ts";
import { DescriptorStore } from "../../../../sys/ipc/descriptor-store.ts";
import type { Handle } from "../../../../sys/kernel/lttng.ts";
import { addonPath, descriptorPath, ownPath, SCRIPT_BY_DESCRIPTOR, withAddonAt } from "../../../../sys/own-files.ts";

const WAIT_FOR_END = `trap '' HUP INT QUIT TERM; read -r _; exec "$@"`;

interface Watch {
  store: DescriptorStore;
  shell: ChildProcess.ChildProcess;
}

/** The shell gets `paths` as its descriptors from 4 on, so that an upgrade cannot take the guardian's files away. */
function guardianCommand(): { words: string[]; env: NodeJS.ProcessEnv; paths: string[] } {
  const [script, addon] = [ownPath("guardian"), addonPath()];
  // koffi's own loader needs real paths.
  if (addon === undefined) return { words: [process.execPath, script], env: {}, paths: [] };
  const words = [descriptorPath(4), SCRIPT_BY_DESCRIPTOR, descriptorPath(5)];
  return { words, env: withAddonAt(6), paths: ["/proc/self/exe", script, addon] };
}

function startWatch(): Watch {
  const { spawn } = createRequire(import.meta.url)("node:child_process") as typeof ChildProcess;
  const { words, env, paths } = guardianCommand();
  const files = paths.map((path) => openSync(path, "r"));
  const store = new DescriptorStore();
  const shell = spawn("/bin/sh", ["-c", WAIT_FOR_END, "hitctl-lttng-guardian", ...words], {
    cwd: "/",
    env,
    detached: true,
    stdio: ["pipe", "ignore", "ignore", store.reader.fd, ...files],
  });
  for (const fd of files) closeSync(fd);
  shell.on("error", () => {}).unref();
  if (shell.pid !== undefined) return { store, shell };
  store.close();
  throw new HitctlError("BACKEND_UNAVAILABLE", "cannot start /bin/sh, which guards this tracer against a crash", {
    hint: "check the limit on processes",
  });
}

export class CrashGuard {
  private readonly owners = new Map<object, readonly Handle[]>();
  private watch: Watch | undefined;

  /** Keeps `handles` open until `owner` is released or names others. An empty list only starts the shell. */
  cover(owner: object, handles: readonly Handle[]): void {
    this.watch ??= startWatch();
    this.owners.set(owner, handles);
    this.update();
  }

  release(owner: object): void {
    if (this.owners.delete(owner)) this.update();
  }

  private update(): void {
    this.watch?.store.replace([...this.owners.values()].flat().map(({ fd }) => fd));
    if (this.owners.size > 0) return;
    this.watch?.shell.kill("SIGKILL");
    this.watch?.store.close();
    this.watch = undefined;
  }
}
