/**
 * Under --coalesce-hits, one program has to see all the rules on a hook, to know which of them sent a hit to the same
 * cell. A link cannot change its program, so what is linked is a dispatcher, or else a stub that calls the one in a
 * slot. Replacing that leaves no gap and no overlap.
 */
import { call, exit, loadMap, mov } from "../../../abi/bpf-instructions.ts";
import { withCleanup, type Cleanup } from "../../../common/cleanup.ts";
import { queryOf } from "../../../counting/counter.ts";
import { HitctlError } from "../../../common/errors.ts";
import { BpfMap, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { resultOf } from "../code/program.ts";
import type { ProgramRule } from "../code/rule.ts";
import { ensureRoomFor, AttachedPrograms, warnOfSwaps } from "../attach/attached-programs.ts";
import { programKindOf } from "../attach/links.ts";
import { loadGenerated, generatorsOf, type HookProgram } from "../attach/load.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { pinName, type PinDirectory } from "./pins.ts";
import { isNarrow } from "../code/scope.ts";
import { targetsOf, type FoundInFiles, type Hook, type ProbedTarget } from "../probes/hook.ts";
import { prepareRule } from "../probes/prepare.ts";
import { type SavedCallMaps, createSavedCalls, needsSavedCalls, defersCalls } from "../code/syscall-frame.ts";
import { newPrograms, openScope } from "./attach.ts";
import { Dispatchers } from "../dispatch/index.ts";

const MAX_RULES_ON_A_HOOK = 32;

async function rulesByHook(pinned: PinnedCounter, cleanup: Cleanup): Promise<ProgramRule[][]> {
  const byHook = new Map<string, ProgramRule[]>();
  const actions = { plain: pinned.action(false), templated: pinned.action(true) };
  for (const rule of pinned.counter.rules) {
    const enableFlag = pinned.metadata.gates[rule.token];
    if (enableFlag === undefined) continue;
    // The files that the rule names may be gone or rebuilt by now.
    const found = pinned.stored.decodeMember<FoundInFiles>(pinned.metadata.found[rule.token]);
    const { plans } = await prepareRule(queryOf(rule, pinned.counter.shape), true, found);
    const scope = openScope(rule.scope, pinned.directory("rule", rule.token), cleanup);
    const action = rule.keyTemplate === undefined ? actions.plain : actions.templated;
    for (const plan of plans) {
      const sharing = byHook.get(plan.hook.identity) ?? [];
      byHook.set(plan.hook.identity, [...sharing, { plan, enableFlag, scope, action }]);
      if (sharing.length < MAX_RULES_ON_A_HOOK) continue;
      const message = `with --coalesce-hits, at most ${MAX_RULES_ON_A_HOOK} rules may be on system calls, or on any other one probe`;
      throw new HitctlError("LIMIT_EXCEEDED", message, { hint: "join rules with several -e, or with || in a filter" });
    }
  }
  return [...byHook.values()];
}

/**
 * The first release put the kernel's return probe on a function's entry. Where one of its rules has that, a new rule
 * takes the same site, or one return would be two hits.
 */
export function alongFirstRelease({ metadata, stored }: PinnedCounter, found: FoundInFiles): FoundInFiles {
  const earlier = Object.values(metadata.found).flatMap((text) =>
    Object.values(stored.decodeMember<FoundInFiles>(text)).flatMap(targetsOf),
  );
  const placesIn = ({ file, sites }: ProbedTarget): string[] =>
    sites.filter(({ result, exit }) => result && !exit).map(({ offset }) => `${file.identity} ${offset}`);
  const swapped = new Set(earlier.flatMap(placesIn));
  const adapt = <T extends ProbedTarget>(target: T): T => ({
    ...target,
    sites: target.sites.map(({ exit, ...site }) => {
      const entry = site.offset + (exit?.toEntry ?? 0);
      return exit && swapped.has(`${target.file.identity} ${entry}`) ? { ...site, offset: entry } : { ...site, exit };
    }),
  });
  return Object.fromEntries(
    Object.entries(found).map(([text, one]) => [text, { ...adapt(one), copies: one.copies?.map(adapt) }]),
  );
}

/** Once pinned, a hook's saved calls stay: hits of the remaining rules may be waiting among them. */
function savedCalls(home: PinDirectory, hook: Hook, rules: ProgramRule[], cleanup: Cleanup): SavedCallMaps {
  const formerCalls = defersCalls(hook) ? home.openMap("calls", cleanup) : undefined;
  const name = defersCalls(hook) ? "deferred-calls" : "calls";
  const isNeeded = needsSavedCalls(hook, rules) || formerCalls !== undefined || home.child(name).exists();
  return { formerCalls, calls: isNeeded ? home.openOrPin(name, () => createSavedCalls(hook), cleanup) : undefined };
}

/** Puts the program in the hook's slot, linking a stub first if there is none. */
function replaceProgram(directory: PinDirectory, next: HookProgram, attached: AttachedPrograms): void {
  const { hook } = next;
  const { cleanup, kernel } = attached;
  const createSlot = (): BpfMap => BpfMap.create({ type: "PROG_ARRAY", name: "slot", valueSize: 4, entries: 1 });
  const slot = directory.openOrPin("slot", createSlot, cleanup);
  const program = cleanup.own(loadGenerated(next, programKindOf(hook, kernel), kernel));
  if (!directory.child("link-0").exists()) {
    const stub = [loadMap("r2", slot), mov("r3", 0), call("tail_call"), mov("r0", resultOf(hook)), exit()];
    attached.attach({ hook, name: "stub", generate: () => stub });
    directory.keep(attached);
  }
  slot.update(u32Bytes(0), u32Bytes(program.fd));
}

/** Makes the counter's hooks run just the rules that have a flag. One may be new: returns what was attached for it. */
export function shareHooks(pinned: PinnedCounter, newFlag?: number): Promise<AttachedPrograms[]> {
  return withCleanup(async (cleanup) => {
    const groups = await rulesByHook(pinned, cleanup);
    ensureRoomFor(groups.flatMap((sharing) => sharing[0]?.plan.hook ?? []));
    const { kernel, shared } = newPrograms(pinned, cleanup);
    const dispatchers = new Dispatchers(pinned.stored.context);
    const attached: AttachedPrograms[] = [];
    const inUse: string[] = [];
    for (const sharing of groups) {
      const latest = sharing.find(({ enableFlag }) => enableFlag === newFlag) ?? sharing.at(-1);
      if (!latest) continue;
      const { hook } = latest.plan;
      const home = pinned.directory("hook", pinName(hook.identity));
      // A function that was left out is not tried again: its path may name another file by now.
      if (hook.kind === "uprobe" && latest.enableFlag !== newFlag && !home.child("link-0").exists()) continue;
      if (latest.enableFlag === newFlag) warnOfSwaps(hook, "session" in hook && hook.session && isNarrow(latest.scope));
      const spec = { ...shared, hook, rules: sharing, ...savedCalls(home, hook, sharing, cleanup) };
      for (const next of generatorsOf(spec)) {
        const name = pinName(next.hook.identity);
        inUse.push(name);
        const directory = pinned.directory("hook", name);
        if (!directory.child("link-0").exists() && dispatchers.replace(next, directory)) continue;
        await withCleanup((descriptors) => {
          const programs = new AttachedPrograms(kernel, shared, descriptors);
          replaceProgram(directory, next, programs);
          attached.push(programs);
        });
      }
    }
    await pinned.retireDirectories("hook", (name) => inUse.includes(name));
    return attached;
  });
}
