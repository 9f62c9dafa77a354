import { closeSync, writeSync } from "node:fs";
import { greetHolder, type GreetedHolder } from "./client.ts";
import { isCompatible, type Greeting, type HolderStatus } from "./protocol.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { keepOwnFiles } from "../../sys/own-files.ts";
import { existingStateSubdirectory, stateSubdirectory } from "../state/directory.ts";

/** A holder of another protocol tells no more than its greeting. */
export type KnownStatus = Greeting & Partial<HolderStatus>;

async function findHolder(): Promise<GreetedHolder | undefined> {
  const directory = existingStateSubdirectory("holder");
  return directory === undefined ? undefined : greetHolder(directory);
}

const statusOf = async ({ connection, greeting }: GreetedHolder): Promise<KnownStatus> =>
  isCompatible(greeting) ? connection.status() : greeting;

/** Undefined if none runs. */
export async function holderStatus(): Promise<KnownStatus | undefined> {
  const holder = await findHolder();
  return holder && statusOf(holder);
}

/** Returns the holder's last status, once it has ended. */
export async function stopHolder(): Promise<KnownStatus> {
  const holder = await findHolder();
  if (!holder) throw new HitctlError("NOT_RUNNING", "no holder is running", { hint: "there is nothing to stop" });
  const status = await statusOf(holder);
  await holder.connection.stop();
  return status;
}

/** Becomes the holder. Its starter names the descriptors that leaked through, and waits for a line on stdout. */
export async function serveAsHolder(inherited: readonly number[]): Promise<void> {
  for (const fd of inherited) unlessErrno(["EBADF"], () => closeSync(fd));
  keepOwnFiles();
  const { HolderServer } = await import("./server.ts");
  const tellStarter = (): void => void unlessErrno(["EPIPE"], () => writeSync(1, "listening\n"));
  await new HolderServer(stateSubdirectory("holder")).run(tellStarter);
}
