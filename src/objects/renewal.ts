/** Attaching a counter's rule anew, once the cgroup or file that it was bound to has been replaced. */
import type { Rule } from "../counting/counter.ts";
import { rootsOf, type Target } from "../query/scope.ts";
import { namedProcesses } from "../targets/health.ts";
import { isRunning } from "../targets/processes.ts";
import { attachLocked, detachLocked } from "./counters.ts";
import { counterObjects } from "./kinds.ts";
import { counterRecords } from "./state/records.ts";
import { cgroupWasReplaced } from "./targets.ts";

export interface OutdatedRule {
  token: string;
  replaced: "cgroup" | "file";
}

/** The pid of a process that has ended may be another's by now. */
const canAttachAgain = (rule: Target): boolean =>
  namedProcesses(rule).filter(isRunning).length === rootsOf(rule.scope).length;

export const outdatedRules = (name: string): Promise<OutdatedRule[]> =>
  counterObjects.locked([name], async () => {
    const stored = counterRecords.get(name);
    const ofOldFiles = await (await counterObjects.storeOf(stored)).outdatedRules(stored.object);
    return stored.object.rules.filter(canAttachAgain).flatMap((rule): OutdatedRule | [] => {
      const { token } = rule;
      if (cgroupWasReplaced(stored.backend, rule)) return { token, replaced: "cgroup" };
      return ofOldFiles.includes(token) ? { token, replaced: "file" } : [];
    });
  });

/** The counts stay, as after any detach, and so does the caveat for what the rule has missed. */
export const renewRule = (name: string, token: string): Promise<void> =>
  counterObjects.locked([name], async () => {
    const stored = counterRecords.get(name);
    const rule: (Rule & Target) | undefined = stored.object.rules.find((one) => one.token === token);
    if (!rule) return;
    const members = await (await counterObjects.storeOf(stored)).members?.(stored.object, token);
    await detachLocked(name, [token]);
    await attachLocked(name, rule, members?.length ? { members, childrenLeftOut: rule.childrenLeftOut } : undefined);
  });
