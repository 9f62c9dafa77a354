/** Reaching a back end, in this process or in the holder. */
import { registry } from "../backends/registry.ts";
import type { ClientRole } from "./holder/deadline.ts";
import { announce } from "../common/announce.ts";
import type { Backend, BackendContext, BackendName, BackendStores } from "../counting/backend.ts";
import { HolderTimeout } from "../common/errors.ts";
import { existingStateSubdirectory, stateSubdirectory } from "./state/directory.ts";

const loaded = new Map<BackendName, Promise<Backend>>();
const loadedStores = new Map<BackendName, Promise<BackendStores>>();

let requestRole: ClientRole = "user";

const contextOf = (name: BackendName): BackendContext => ({
  ownDirectory: () => stateSubdirectory(name),
  notice: announce,
  counterNamed: async (counter) => (await import("./state/records.ts")).counterRecords.get(counter).object,
});

/** The back end in this process: for `run`, `list`, `diagnose` and whatever else needs no holder. */
export function localBackend(name: BackendName): Promise<Backend> {
  const backend = loaded.get(name) ?? registry[name].load().then((module) => module.createBackend(contextOf(name)));
  loaded.set(name, backend);
  return backend;
}

function localStores(name: BackendName): Promise<BackendStores> {
  const load = async (): Promise<BackendStores> =>
    (await registry[name].loadStores?.())?.createStores(contextOf(name)) ?? {};
  const stores = loadedStores.get(name) ?? load();
  loadedStores.set(name, stores);
  return stores;
}

/** Where the back end's named objects are; undefined if that is the holder and none runs. */
export async function runningStores(name: BackendName): Promise<BackendStores | undefined> {
  if (!isHeld(name)) return localStores(name);
  const directory = existingStateSubdirectory("holder");
  if (!directory) return undefined;
  const { connectToHolder } = await import("./holder/client.ts");
  return (await connectToHolder(directory))?.storesOf(name, requestRole);
}

export const isHeld = (name: BackendName): boolean => registry[name].held;

/** Asks the holder, if one runs, for a sign of life. Any fault but its silence is left to the request that meets it. */
export async function holderSilence(role: ClientRole): Promise<HolderTimeout | undefined> {
  const directory = existingStateSubdirectory("holder");
  if (!directory) return undefined;
  const { pingHolder } = await import("./holder/client.ts");
  const failure = await pingHolder(directory, role).catch((error: unknown) => error);
  return failure instanceof HolderTimeout ? failure : undefined;
}

/** Where to make a named object. Declines if the back end cannot work here, and else starts the holder if need be. */
export async function startedStores(name: BackendName): Promise<BackendStores> {
  const backend = await localBackend(name);
  await backend.ensureAvailable?.();
  if (!isHeld(name)) return localStores(name);
  const { connectOrStartHolder } = await import("./holder/start.ts");
  return (await connectOrStartHolder(stateSubdirectory("holder"))).storesOf(name, "user");
}

/** For a command that shows all objects. It waits for a silent holder briefly, and not again for each object in it. */
export class HolderObserver {
  private silence: Promise<HolderTimeout | undefined> | undefined;

  /** Undefined if the holder answers, or no back end of `backends` is in it. */
  async silenceFor(backends: readonly BackendName[]): Promise<HolderTimeout | undefined> {
    return backends.some(isHeld) ? (this.silence ??= holderSilence("observer")) : undefined;
  }

  /** Runs `read`, which only reads from `backend`. Nothing else in this process may use the holder meanwhile. */
  async read<T>(backend: BackendName, read: () => Promise<T>): Promise<T> {
    const silence = await this.silenceFor([backend]);
    if (silence) throw silence;
    requestRole = "reader";
    try {
      return await read();
    } catch (error) {
      if (error instanceof HolderTimeout) this.silence = Promise.resolve(error);
      throw error;
    } finally {
      requestRole = "user";
    }
  }
}
