/**
 * Under --coalesce-hits, one program has to see all the rules on a hook, to know which of them sent a hit to the same
 * cell. A link cannot change its program, so what is linked is a stub that calls the one in a slot, and replacing that
 * leaves no gap and no overlap.
 */
import { call, exit, loadMap, mov } from "../../abi/bpf-instructions.ts";
import { withCleanup, type Cleanup } from "../../common/cleanup.ts";
import { type Rule, queryOf } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { BpfMap, u32Bytes } from "../../sys/kernel/bpf.ts";
import { resultOf, type ProgramRule } from "./code/program.ts";
import { ensureRoomFor, Installation } from "./installation.ts";
import type { Kernel } from "./kernel.ts";
import { programKindOf } from "./links.ts";
import { createSavedCalls, loadSource, needsSavedCalls, sourcesOf, type Source, defersCalls } from "./load.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { pinName, type PinFolder } from "./pins.ts";
import type { FoundInFiles, Hook } from "./probes/hook.ts";
import { prepareRule } from "./trigger.ts";

const MAX_RULES_ON_A_HOOK = 32;

async function rulesByHook(pinned: PinnedCounter, rules: Rule[], cleanup: Cleanup): Promise<ProgramRule[][]> {
  const byHook = new Map<string, ProgramRule[]>();
  const sinks = { plain: pinned.sink(false), templated: pinned.sink(true) };
  for (const rule of rules) {
    // The files that the rule names may be gone or rebuilt by now.
    const found = pinned.stored.decodeMember<FoundInFiles>(pinned.ledger.found[rule.token]);
    const { plans } = await prepareRule(queryOf(rule, pinned.counter.shape), true, found);
    const [marks, cgroup] = ["marks", "cgroup"].map((name) => {
      const map = pinned.folder("rule", rule.token).openMap(name);
      return map && cleanup.own(map);
    });
    const gate = pinned.ledger.gates[rule.token];
    if (gate === undefined) throw pinned.stored.damaged();
    const sink = rule.keyTemplate === undefined ? sinks.plain : sinks.templated;
    for (const plan of plans) {
      const sharing = byHook.get(plan.hook.identity) ?? [];
      byHook.set(plan.hook.identity, [...sharing, { plan, gate, scope: { marks, cgroup, uid: rule.scope.uid }, sink }]);
      if (sharing.length < MAX_RULES_ON_A_HOOK) continue;
      const message = `with --coalesce-hits, at most ${MAX_RULES_ON_A_HOOK} rules may be on system calls, or on any other one probe`;
      throw new HitctlError("LIMIT_EXCEEDED", message, { hint: "join rules with several -e, or with || in a filter" });
    }
  }
  return [...byHook.values()];
}

/** Puts the program in the hook's slot, linking a stub first if there is none. */
function replaceProgram(folder: PinFolder, hook: Hook, source: Source, installation: Installation): void {
  const { cleanup, kernel } = installation;
  const createSlot = (): BpfMap => BpfMap.create({ type: "PROG_ARRAY", name: "slot", valueSize: 4, entries: 1 });
  const slot = folder.openOrPin("slot", createSlot, cleanup);
  const program = cleanup.own(loadSource(source, programKindOf(hook, kernel), kernel));
  if (!folder.child("link-0").exists()) {
    const stub = [loadMap("r2", slot), mov("r3", 0), call("tail_call"), mov("r0", resultOf(hook)), exit()];
    installation.attach(hook, { name: "stub", generate: () => stub });
    folder.keep(installation);
  }
  slot.update(u32Bytes(0), u32Bytes(program.fd));
}

/** Makes the counter's hooks run just `rules`, of which one may be new, and returns what was attached for it. */
export function shareHooks(
  pinned: PinnedCounter,
  rules: Rule[],
  kernel: Kernel,
  newGate?: number,
): Promise<Installation[]> {
  return withCleanup(async (cleanup) => {
    const groups = await rulesByHook(pinned, rules, cleanup);
    ensureRoomFor(groups.flatMap((sharing) => sharing[0]?.plan.hook ?? []));
    const shared = pinned.shared(cleanup);
    const attached: Installation[] = [];
    const inUse: string[] = [];
    for (const sharing of groups) {
      const latest = sharing.at(-1);
      if (!latest) continue;
      const { hook } = latest.plan;
      const home = pinned.folder("hook", pinName(hook.identity));
      // A function that was left out is not tried again: its path may name another file by now.
      if (hook.kind === "uprobe" && latest.gate !== newGate && !home.child("link-0").exists()) continue;
      // Once there, the saved calls stay: hits of the remaining rules may be waiting among them.
      const formerCalls = defersCalls(hook) ? home.openMap("calls") : undefined;
      if (formerCalls) cleanup.own(formerCalls);
      const pin = defersCalls(hook) ? "deferred-calls" : "calls";
      const savesCalls = needsSavedCalls(hook, sharing) || formerCalls !== undefined || home.child(pin).exists();
      const calls = savesCalls ? home.openOrPin(pin, () => createSavedCalls(hook), cleanup) : undefined;
      for (const piece of sourcesOf({ ...shared, hook, rules: sharing, calls, formerCalls })) {
        const name = pinName(piece.hook.identity);
        inUse.push(name);
        await withCleanup((descriptors) => {
          const installation = new Installation(kernel, shared, descriptors);
          replaceProgram(pinned.folder("hook", name), piece.hook, piece.source, installation);
          attached.push(installation);
        });
      }
    }
    await pinned.retireFolders("hook", (name) => inUse.includes(name));
    return attached;
  });
}
