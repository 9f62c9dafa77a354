/**
 * Keeps records and back ends in step, whenever a command is killed. A change leaves a marker until it is complete.
 * The records are the truth: what is added reaches the back end before its record, what is removed leaves its record
 * first, so recovery only ever has to remove from a back end what no record names.
 */
import { closeSync, openSync, rmSync } from "node:fs";
import { join } from "node:path";
import { announce } from "../../common/announce.ts";
import { backendNames, type BackendName } from "../../counting/backend.ts";
import { decliningCodes, HolderTimeout, unlessErrno } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { holderSilence, isHeld, runningStores } from "../backends.ts";
import { removeObjectLocksExcept, withLock } from "./locks.ts";
import { counterRecords, notifierRecords, type CounterRecord, type Stored } from "./records.ts";
import { existingStateSubdirectory, stateFiles, stateSubdirectory, usingState } from "./directory.ts";

const markerPath = (backend: BackendName): string => join(stateSubdirectory("changing"), backend);

function markedBackends(): BackendName[] {
  const markers = stateFiles("changing");
  return backendNames.filter((name) => markers.includes(name));
}

export const markChanging = (backend: BackendName): void =>
  usingState(() => closeSync(openSync(markerPath(backend), "a", 0o600)));

function discardStaged(): void {
  for (const records of [counterRecords, notifierRecords]) unlessErrno(["EROFS"], () => records.discardStaged());
}

function unmark(backend: BackendName): void {
  discardStaged();
  unlessErrno(["EROFS"], () => rmSync(markerPath(backend), { force: true }));
}

/** The rule of a killed attach can be taken away, but what it has counted meanwhile cannot. */
function noteKilledAttaches(counters: Stored<CounterRecord>[]): void {
  for (const { id, rules = [] } of counterRecords.staged()) {
    const stored = counters.find(({ object, stale }) => object.id === id && object.enabled && !stale);
    if (!stored || rules.length <= stored.object.rules.length) continue;
    const message = `an attach of ${rules.at(-1)?.probes.join(", ")} did not finish, and may have added hits`;
    const caveats = [...(stored.object.caveats ?? []), { code: "interrupted", message } as const];
    counterRecords.put({ ...stored, object: { ...stored.object, caveats } });
  }
}

/**
 * Finishes or undoes every interrupted change. Call it with the state lock held. Those in a holder that is silent are
 * left for later, unless the caller is about to use the holder.
 */
export async function recover(usesHolder = false): Promise<void> {
  for (const backend of markedBackends()) {
    const counters = counterRecords.all();
    const notifiers = notifierRecords.all();
    const own = <T>(records: Stored<T>[]): T[] =>
      records.filter((record) => record.backend === backend && !record.stale).map(({ object }) => object);
    try {
      noteKilledAttaches(counters);
      discardStaged();
      if (isHeld(backend) && !usesHolder && (await holderSilence("bystander"))) continue;
      const stores = await runningStores(backend);
      await stores?.notifiers?.reconcile(own(notifiers));
      await stores?.counters?.reconcile(own(counters));
    } catch (thrown) {
      // The marker stays for a command that has the privilege or the room. This one may be about to make room.
      const error = explainFailure(thrown);
      if (error.code !== "IO_ERROR" && !decliningCodes.has(error.code)) throw error;
      announce(`an interrupted change on ${backend} cannot be tidied up yet: ${error.message}`);
      continue;
    }
    unlessErrno(["EROFS"], () => removeObjectLocksExcept([...counters, ...notifiers].map(({ object }) => object.id)));
    unmark(backend);
  }
}

/**
 * Runs `action` alone, on consistent state. It makes the state directory. It is not re-entrant. If one of `backends` is
 * in the holder, that has to answer before the lock is taken, so that a silent holder holds up nobody else.
 */
export async function changingState<T>(action: () => T | Promise<T>, backends: readonly BackendName[]): Promise<T> {
  const usesHolder = backends.some(isHeld);
  const silence = usesHolder && (await holderSilence("user"));
  if (silence) throw silence;
  return withLock("state", async () => {
    await recover(usesHolder);
    return action();
  });
}

/** The same for an action that needs an object to exist, so that without any state it makes none. */
export async function withState<T>(action: () => T | Promise<T>, backends: readonly BackendName[]): Promise<T> {
  const isUsed = ["locks", "counters", "notifiers"].some(existingStateSubdirectory);
  return isUsed ? changingState(action, backends) : action();
}

/**
 * One change to `backend` and its records, under the state lock. `prepare` touches no back end, and its result goes
 * to `change`. Recovery follows a failed `change`, unless the failure shows that it `didNothing`.
 */
export async function transact<Prepared, T>(
  backend: BackendName,
  prepare: () => Prepared,
  change: (prepared: Prepared) => Promise<T>,
  didNothing: (error: unknown) => boolean = () => false,
): Promise<T> {
  let staysMarked = markedBackends().includes(backend);
  markChanging(backend);
  let needsRecovery = false;
  try {
    const prepared = prepare();
    return await change(prepared).catch((error: unknown) => {
      // A silent holder may yet make the change, so things are left as if this command had been killed.
      if (error instanceof HolderTimeout) {
        staysMarked = true;
      } else {
        needsRecovery = !didNothing(error);
        discardStaged();
      }
      throw error;
    });
  } finally {
    // Should recovery fail too, the marker stays for the next command.
    if (needsRecovery) await recover(isHeld(backend)).catch(() => {});
    else if (!staysMarked) unmark(backend);
  }
}
