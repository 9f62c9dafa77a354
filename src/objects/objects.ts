/** What named counters and notifiers have in common: being found, lost, replaced and removed. */
import { announce, announceOnce } from "../common/announce.ts";
import { backendNames, type BackendName, type BackendStores } from "../counting/backend.ts";
import type { Attached } from "../counting/counter.ts";
import type { Query } from "../query/query.ts";
import { HitctlError, HolderTimeout } from "../common/errors.ts";
import type { Listed } from "./listing.ts";
import { HolderObserver, isHeld, runningStores } from "./backends.ts";
import { isDeclining, required } from "./choice.ts";
import { removeObjectLock } from "./state/locks.ts";
import { hasCode, type RecordStore, type Stored } from "./state/records.ts";
import { existingStateSubdirectory } from "./state/directory.ts";
import { markChanging, recover, transact, withState } from "./state/transaction.ts";
import { registry } from "../backends/registry.ts";

interface Named {
  id: string;
  name: string;
  enabled: boolean;
  /** The HITCTL_BPFFS under which it was pinned, if any. */
  bpffs?: string;
}

const bpffsOf = (backend: BackendName): string | undefined =>
  (registry[backend].pinsObjects && process.env.HITCTL_BPFFS) || undefined;

interface ObjectStore<T> {
  setEnabled(object: T): Promise<void>;
  checkGone?(object: T): void;
}

export interface ObjectKind<T extends Named, Store extends ObjectStore<T>> {
  records: RecordStore<T>;
  pick(stores: BackendStores): Store | undefined;
  /** Fails with OBJECT_LOST if the back end no longer has the object. */
  verify(store: Store, object: T): Promise<unknown>;
  remove(store: Store, object: T): Promise<void>;
}

/** `"all"` is `--all`. */
export type Names = readonly string[] | "all";

/** More members for the entry of a live object in a listing. */
type Detail<T, More = object> = (stored: Stored<T>) => Promise<More>;

/** Where rules or a notifier went, and how many events they matched. */
export type Added = Pick<Attached, "events"> & { backend: BackendName };

/** `locked` and `list` take the state lock. The other methods need it held, except `resolve` and `backendsOf`. */
export class Objects<T extends Named, Store extends ObjectStore<T>> {
  constructor(private readonly kind: ObjectKind<T, Store>) {}

  storeIn(stores: BackendStores, backend: BackendName): Store {
    return required(this.kind.pick(stores), backend, `${this.kind.records.noun}s`);
  }

  /** The back end's store that has the object. */
  async storeOf({ backend, object, stale }: Stored<T>): Promise<Store> {
    const stores = stale ? undefined : await runningStores(backend);
    if (stores) return this.storeIn(stores, backend);
    const { noun, removal } = this.kind.records;
    const cause = stale ? "the machine has restarted" : "its holder has ended";
    throw new HitctlError("OBJECT_LOST", `${noun} '${object.name}' is lost: ${cause}`, {
      hint: `make it again, or run ${removal} ${object.name}`,
    });
  }

  /** As `storeOf`, once the back end has said that it still has the object. */
  async verifiedStoreOf(stored: Stored<T>): Promise<Store> {
    const store = await this.storeOf(stored);
    await this.kind.verify(store, stored.object);
    return store;
  }

  async isLost(stored: Stored<T>): Promise<boolean> {
    try {
      await this.verifiedStoreOf(stored);
      return false;
    } catch (error) {
      if (hasCode(error, "OBJECT_LOST")) return true;
      throw error;
    }
  }

  resolve(names: Names): string[] {
    return names === "all" ? this.kind.records.names() : [...new Set(names)];
  }

  /** A name without a readable record has no back end; the command says so once it has the lock. */
  backendsOf(names: Names): BackendName[] {
    return this.resolve(names).flatMap((name) => {
      try {
        return this.kind.records.find(name)?.backend ?? [];
      } catch (error) {
        if (error instanceof HitctlError) return [];
        throw error;
      }
    });
  }

  /** Takes the state lock for an action on the objects `names`. */
  locked<Result>(names: Names, action: () => Result | Promise<Result>): Promise<Result> {
    return withState(action, this.backendsOf(names));
  }

  /** Takes the state lock. A silent holder hides no other object. */
  async list<More extends object>(names: Names, detail?: Detail<T, More>): Promise<(Listed<T> & Partial<More>)[]> {
    const holder = new HolderObserver();
    const backends = this.backendsOf(names);
    const listAll = async (): Promise<Listed<T>[]> => {
      const listed = [];
      for (const name of this.resolve(names)) listed.push(await this.describe(name, holder, detail));
      return listed;
    };
    const listed = await withState(listAll, (await holder.silenceFor(backends)) ? [] : backends);
    const silence = await holder.silenceFor(backends);
    if (silence) announceOnce(`${silence.message}; ${silence.hint}`);
    return listed as (Listed<T> & Partial<More>)[];
  }

  private async describe(name: string, holder: HolderObserver, detail?: Detail<T>): Promise<Listed<T>> {
    const stored = this.kind.records.getUnlessDamaged(name);
    if (!stored) return { name, state: "damaged" };
    const { backend, object } = stored;
    if (stored.stale) return { name, state: "lost", backend, object };
    try {
      return await holder.read(backend, async (): Promise<Listed<T>> => {
        if (await this.isLost(stored)) return { name, state: "lost", backend, object };
        return { name, state: object.enabled ? "enabled" : "disabled", backend, object, ...(await detail?.(stored)) };
      });
    } catch (error) {
      if (error instanceof HolderTimeout) return { name, state: "unreachable", backend, object, error };
      if (hasCode(error, "STATE_DAMAGED")) return { name, state: "damaged" };
      throw error;
    }
  }

  /** Refuses a name in use. That of a lost object is free, and its remains are removed. */
  async claim(name: string): Promise<void> {
    const { records } = this.kind;
    const stored = records.find(name);
    if (!stored) return;
    if (await this.isLost(stored)) return this.checkRemovable(stored).then(() => this.remove(name));
    throw new HitctlError("NAME_IN_USE", `${records.noun} '${name}' exists already`, {
      hint: `choose another name, or run ${records.removal} ${name}`,
    });
  }

  /** For a change that adds `queries`: the back end goes first, then the record, then the notices for the user. */
  async add({ backend, object }: Stored<T>, queries: Query[], change: () => Promise<Attached>): Promise<Added> {
    const record = { backend, object: { ...object, bpffs: bpffsOf(backend) } };
    const stage = (): (() => void) => this.kind.records.stage(record);
    const changeAndCommit = async (commit: () => void): Promise<Attached> => {
      const attached = await change();
      commit();
      return attached;
    };
    const { events, notices } = await transact(backend, stage, changeAndCommit, isRefusal);
    notices.forEach(announce);
    const { adviceOn } = await import("./advice.ts");
    for (const query of queries) (await adviceOn(backend, query)).forEach(announceOnce);
    return { backend, events };
  }

  /** Returns the names that it applied to. `--all` passes over lost objects. */
  async setEnabled(names: Names, enabled: boolean): Promise<string[]> {
    const { records } = this.kind;
    const targets: Stored<T>[] = [];
    for (const stored of this.resolve(names).map((name) => records.get(name))) {
      if (names !== "all") await this.verifiedStoreOf(stored);
      else if (await this.isLost(stored)) continue;
      targets.push(stored);
    }
    for (const stored of targets) {
      const store = await this.storeOf(stored);
      const changed = { ...stored, object: { ...stored.object, enabled } };
      const apply = (): Promise<void> =>
        store.setEnabled(changed.object).catch((error: unknown) => {
          if (!(error instanceof HolderTimeout)) records.put(stored);
          throw error;
        });
      // The record goes first: were recovery to undo a killed change, it would leave a gap that nothing shows.
      await transact(stored.backend, () => records.put(changed), apply);
    }
    return targets.map(({ object }) => object.name);
  }

  /** Refuses an object that is out of this command's reach: without its record it would stay attached, with no name. */
  private async checkRemovable(stored: Stored<T>): Promise<void> {
    const { backend, object, stale } = stored;
    // Fails for a holder of another protocol.
    const stores = await runningStores(backend);
    if (stale) return;
    if (object.bpffs === bpffsOf(backend)) return stores && this.kind.pick(stores)?.checkGone?.(object);
    if (!(await this.isLost(stored))) return;
    const message = `${this.kind.records.noun} '${object.name}' was made with another HITCTL_BPFFS, and may still count`;
    throw new HitctlError("IN_USE", message, { hint: object.bpffs ? `set it to ${object.bpffs}` : "unset it" });
  }

  /** Removes none unless it can remove all. `check` may refuse one. Returns their names. */
  async removeAll(names: Names, check?: (name: string) => Promise<void>): Promise<string[]> {
    const doomed = this.resolve(names);
    for (const name of doomed) {
      const stored = this.kind.records.getUnlessDamaged(name);
      if (stored) await this.checkRemovable(stored);
      await check?.(name);
    }
    for (const name of doomed) await this.remove(name);
    return doomed;
  }

  async remove(name: string): Promise<void> {
    const { records } = this.kind;
    const stored = records.getUnlessDamaged(name);
    if (!stored) return this.removeDamaged(name);
    const stores = await runningStores(stored.backend);
    const forget = (): void => records.remove(name);
    await transact(stored.backend, forget, async () => {
      removeObjectLock(stored.object.id);
      const store = stores && this.kind.pick(stores);
      if (store) await this.kind.remove(store, stored.object).catch(ignoreLoss);
    });
  }

  /** A damaged record does not tell its back end, so every back end that has been used drops what has no record. */
  private async removeDamaged(name: string): Promise<void> {
    const wasUsed = (backend: BackendName): boolean =>
      existingStateSubdirectory(isHeld(backend) ? "holder" : backend) !== undefined;
    backendNames.filter(wasUsed).forEach(markChanging);
    this.kind.records.remove(name);
    await recover();
  }
}

const isRefusal = (error: unknown): boolean => isDeclining(error) || hasCode(error, "NO_SUCH_PROBE");

function ignoreLoss(error: unknown): void {
  if (!hasCode(error, "OBJECT_LOST")) throw error;
}
