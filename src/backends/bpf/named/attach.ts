/** Attaching a rule to a named counter or notifier. Reading one loads none of this. */
import { AttachedPrograms, type Dispatch } from "../attach/attached-programs.ts";
import type { ProgramRule } from "../code/rule.ts";
import { scopeMapNames, type ScopeMaps } from "../code/scope.ts";
import type { PinnedObject } from "./pinned-object.ts";
import { type Cleanup, withCleanup } from "../../../common/cleanup.ts";
import { createDeferredCounts } from "../code/deferred-calls.ts";
import { describeKernel } from "../kernel.ts";
import { type PinMetadata, encodeMember, METADATA_FORMAT } from "./metadata.ts";
import { ENABLE_FLAGS } from "../maps/control-map.ts";
import { type PreparedRule, siteCaveats, knownKeys, filesOf } from "../probes/prepare.ts";
import type { PinDirectory } from "./pins.ts";
import { createOpenCalls } from "../code/returns.ts";
import { type BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { WORD } from "../maps/rows.ts";
import { processesIn } from "../../../targets/members.ts";
import { createScope } from "../attach/scope.ts";
import { markedProcesses } from "../attach/marks.ts";
import { Dispatchers } from "../dispatch/index.ts";
import type { Query } from "../../../query/query.ts";
import type { Scope } from "../../../query/scope.ts";

type LinkRule = (
  programs: AttachedPrograms,
  rule: Pick<ProgramRule, "enableFlag" | "scope">,
) => Promise<AttachedPrograms[]>;

/** An empty set of programs for an object, whose descriptors are open until `cleanup` is closed. */
export function newPrograms(pinned: PinnedObject, cleanup: Cleanup, dispatch?: Dispatch): AttachedPrograms {
  const { control, labels, stored } = pinned;
  const deferredCounts = stored.directory.openOrPin("deferred", createDeferredCounts, cleanup);
  let calls: BpfMap | undefined;
  const openCalls = (): BpfMap => (calls ??= stored.directory.openOrPin("open-calls", createOpenCalls, cleanup));
  const shared = { control, labels, deferredCounts, openCalls };
  return new AttachedPrograms(describeKernel(stored.context), shared, cleanup, dispatch);
}

/** Enable flags are taken in turn, because the programs of a detached rule may run for a moment longer. */
function takeEnableFlag(metadata: PinMetadata, token: string): number {
  const taken = new Set(Object.values(metadata.gates));
  do metadata.lastGate = (metadata.lastGate + 1) % ENABLE_FLAGS;
  while (taken.has(metadata.lastGate));
  return (metadata.gates[token] = metadata.lastGate);
}

/** Records, for a rule with user probes, which code it means and what its scope runs in place of that. */
async function watchFiles(
  pinned: PinnedObject,
  prepared: PreparedRule,
  programs: AttachedPrograms,
  scopeMaps: ScopeMaps,
): Promise<void> {
  const [{ FileWatch }, { SeenFiles, createWatchMap }] = [
    await import("../watch/file-watch.ts"),
    await import("../watch/seen-files.ts"),
  ];
  const { metadata, stored } = pinned;
  const { token, scope } = prepared.query;
  const members = scopeMaps.marks ? markedProcesses(scopeMaps.marks) : [];
  const files = new SeenFiles((name) =>
    stored.ruleDirectory(token).pin(name, programs.cleanup.own(createWatchMap(name))),
  );
  const watch = new FileWatch(prepared, programs, files);
  watch.start(scopeMaps);
  metadata.watches = {
    ...metadata.watches,
    [token]: { codes: watch.codes, doubts: watch.survey([...processesIn(scope), ...members]), scope },
  };
  metadata.caveats.push(...watch.caveats().map((caveat) => ({ ...caveat, token })));
}

/** Sets up a rule's scope in its directory. The programs that follow the scope stay for as long as the rule. */
export function pinScope(pinned: PinnedObject, query: Query, directory: PinDirectory): Promise<void> {
  return withCleanup((cleanup) => {
    const followers = newPrograms(pinned, cleanup, new Dispatchers(pinned.stored.context).forRule(directory));
    const maps = createScope(query, followers);
    for (const name of scopeMapNames) if (maps[name]) directory.pin(name, maps[name]);
    directory.keep(followers);
  });
}

export function openScope({ uid, comm }: Scope, directory: PinDirectory, cleanup: Cleanup): ScopeMaps {
  const maps: ScopeMaps = { uid, comm };
  for (const name of scopeMapNames) maps[name] = directory.openMap(name, cleanup);
  return maps;
}

/** Holds the programs that a rule has only while it is enabled. */
export const probesIn = (ruleDirectory: PinDirectory): PinDirectory => ruleDirectory.child("probes");

/**
 * Has `link` attach the programs of a rule whose scope is pinned, and records them. `link` returns any programs that it
 * attached apart from those it was given. The rule counts once the enable flag that this returns is set.
 */
export async function attachProbes(
  pinned: PinnedObject,
  prepared: PreparedRule,
  directory: PinDirectory,
  link: LinkRule,
): Promise<number> {
  const { metadata, stored } = pinned;
  const { token, scope } = prepared.query;
  const enableFlag = takeEnableFlag(metadata, token);
  metadata.found[token] = encodeMember(prepared.found);
  const attached = await withCleanup(async (cleanup) => {
    const programs = newPrograms(pinned, cleanup, new Dispatchers(stored.context).forRule(probesIn(directory)));
    // The rule that last had this flag may have been detached with hits deferred.
    programs.shared.deferredCounts.update(u32Bytes(enableFlag), Buffer.alloc(WORD));
    const scopeMaps = openScope(scope, directory, cleanup);
    const others = await link(programs, { enableFlag, scope: scopeMaps });
    programs.leftOut.push(...others.flatMap(({ leftOut }) => leftOut));
    if (Object.keys(prepared.found).length > 0) await watchFiles(pinned, prepared, programs, scopeMaps);
    probesIn(directory).keep(programs);
    return [programs, ...others];
  });
  const leftOut = attached.flatMap((programs) => programs.leftOut);
  const caveats = [...attached.flatMap((programs) => programs.caveats()), ...siteCaveats(prepared)];
  metadata.knownKeys = { ...metadata.knownKeys, [token]: encodeMember(knownKeys(prepared, leftOut)) };
  metadata.caveats.push(...caveats.map((caveat) => ({ ...caveat, token })));
  metadata.files.push(...filesOf(prepared).map((file) => ({ ...file, token })));
  metadata.format = METADATA_FORMAT;
  stored.writeMetadata(metadata);
  return enableFlag;
}
