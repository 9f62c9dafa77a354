import { spawn } from "node:child_process";
import { closeSync, openSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { announce } from "../../common/announce.ts";
import { unlessErrno } from "../../common/errors.ts";
import { readProc, statusField } from "../../sys/proc.ts";
import { waitForLock, whileLocked } from "../../sys/waiting/file-lock.ts";
import { connectToHolder, type HolderConnection } from "./client.ts";
import { inTime } from "./deadline.ts";
import { holderFailed } from "./protocol.ts";
import { O_CLOEXEC } from "../../abi/linux.ts";

const START_ATTEMPTS = 3;

/** Node marks only the lower of its inherited descriptors close-on-exec; the holder has to close the rest. */
function inheritableDescriptors(): string[] {
  const names = unlessErrno(["ENOENT"], () => readdirSync("/proc/self/fdinfo")) ?? [];
  return names.filter((name) => {
    const [flags] = statusField(readProc(`self/fdinfo/${name}`), "flags");
    return Number(name) > 2 && flags !== undefined && !(parseInt(flags, 8) & O_CLOEXEC);
  });
}

/** Resolves with the holder's pid once it listens. */
function spawnHolder(directory: string): Promise<number | undefined> {
  const logPath = join(directory, "log");
  const log = openSync(logPath, "w", 0o600);
  const { NODE_EXTRA_CA_CERTS: _certificates, ...env } = process.env;
  const child = spawn(process.execPath, [process.argv[1] ?? "", "holder", "serve", ...inheritableDescriptors()], {
    cwd: "/",
    detached: true,
    env: { ...env, HITCTL_STATE_DIR: dirname(directory) },
    stdio: ["ignore", "pipe", log],
  });
  closeSync(log);
  const listening = new Promise<number | undefined>((resolve, reject) => {
    const fail = (cause: unknown): void => {
      const logged = unlessErrno(["ENOENT"], () => readFileSync(logPath, "utf8"));
      const said = logged?.trim().split("\n").at(-1);
      reject(holderFailed(`the holder did not start: ${said || String(cause)}`, `${logPath} may say more`, cause));
    };
    child.on("error", fail).on("close", (code, signal) => fail(signal ?? `status ${code}`));
    child.stdout?.once("data", () => {
      child.stdout?.destroy();
      child.unref();
      resolve(child.pid);
    });
  });
  return inTime(listening, child.pid);
}

/** Of several commands that find no holder, one starts it. */
export async function connectOrStartHolder(directory: string): Promise<HolderConnection> {
  const running = await connectToHolder(directory);
  if (running) return running;
  return whileLocked(await waitForLock(join(directory, "start.lock")), async () => {
    let connection = await connectToHolder(directory);
    // An empty holder ends when its last client leaves, so another command can end a new one before we have connected.
    for (let attempt = 0; !connection && attempt < START_ATTEMPTS; attempt++) {
      const pid = await spawnHolder(directory);
      connection = await connectToHolder(directory);
      if (connection) announce(`started the holder (pid ${pid}); it ends when it holds nothing`);
    }
    if (connection) return connection;
    throw holderFailed("the holder ended as soon as it started", `${join(directory, "log")} may say why`);
  });
}
