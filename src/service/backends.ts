/** Reaching a back end, in this process or in the holder. */
import { registry } from "../backends/registry.ts";
import { announce } from "../model/announce.ts";
import type { Backend, BackendName, BackendParts } from "../model/backend.ts";
import { existingStateFolder, stateFolder } from "./state-directory.ts";

const loaded = new Map<BackendName, Promise<Backend>>();

/** The back end in this process: for `run`, `list`, `diagnose` and whatever else needs no holder. */
export function localBackend(name: BackendName): Promise<Backend> {
  const context = { stateFolder: () => stateFolder(name), notice: announce };
  const backend = loaded.get(name) ?? registry[name].load().then((module) => module.createBackend(context));
  loaded.set(name, backend);
  return backend;
}

/** Where the back end's named objects are; undefined if that is the holder and none runs. */
export async function runningParts(name: BackendName): Promise<BackendParts | undefined> {
  if (!registry[name].held) return localBackend(name);
  const folder = existingStateFolder("holder");
  if (!folder) return undefined;
  const { connectToHolder } = await import("../holder/client.ts");
  return (await connectToHolder(folder))?.partsOf(name);
}

/** Where to make a named object. Declines if the back end cannot work here, and else starts the holder if need be. */
export async function startedParts(name: BackendName): Promise<BackendParts> {
  const backend = await localBackend(name);
  await backend.ensureAvailable?.();
  if (!registry[name].held) return backend;
  const { connectOrStartHolder } = await import("../holder/start.ts");
  return (await connectOrStartHolder(stateFolder("holder"))).partsOf(name);
}
