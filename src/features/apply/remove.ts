/** `apply --remove`: takes away the objects that a file names, whatever else it says of them. */
import type { BackendName } from "../../counting/backend.ts";
import { checkUnused, destroyCounters, listCounters } from "../../objects/counters.ts";
import type { Listed } from "../../objects/listing.ts";
import { listNotifiers, removeNotifiers } from "../../objects/notifiers.ts";
import { withLock } from "../../objects/state/locks.ts";
import { namesInApplyFile } from "./file.ts";

export interface Removal {
  spec: { name: string };
  actualBackend: BackendName | undefined;
  action: "remove" | "unchanged";
  differences: string[];
}

export type Removals = Record<"counters" | "notifiers", Removal[]>;

const removalsOf = (names: string[], all: readonly Listed<unknown>[]): Removal[] =>
  names.map((name) => {
    const existing = all.find((object) => object.name === name);
    const action = existing ? "remove" : "unchanged";
    return { spec: { name }, actualBackend: existing?.backend, action, differences: [] };
  });

const namesToRemove = (removals: Removal[]): string[] =>
  removals.flatMap(({ spec, action }) => (action === "remove" ? spec.name : []));

async function planRemoval(path: string): Promise<Removals> {
  const names = namesInApplyFile(path);
  const [counters, notifiers] = [await listCounters(), await listNotifiers()];
  for (const name of names.counters) await checkUnused(name, names.notifiers);
  return { counters: removalsOf(names.counters, counters), notifiers: removalsOf(names.notifiers, notifiers) };
}

export async function removeObjectsOf(path: string, dryRun: boolean): Promise<Removals> {
  if (dryRun) return planRemoval(path);
  return withLock("apply", async () => {
    const plan = await planRemoval(path);
    await removeNotifiers(namesToRemove(plan.notifiers));
    await destroyCounters(namesToRemove(plan.counters));
    return plan;
  });
}
