/** Attaches and detaches the rules of a named counter. */
import { HitctlError } from "../../../common/errors.ts";
import { queryOf } from "../../../counting/counter.ts";
import { alongFirstRelease, shareHooks } from "./coalescing.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { columnWidths } from "../maps/rows.ts";
import { stackTermsOf, type PreparedRule } from "../probes/prepare.ts";
import { encodeMember, forgetRules } from "./metadata.ts";
import { attachProbes, pinScope } from "./attach.ts";
import { stopRules, switchObject } from "./switching.ts";

export { attachedOf, prepareRule, withCache } from "../probes/prepare.ts";

function ensureKeysFit({ counter, metadata }: PinnedCounter, { plans }: PreparedRule): void {
  if (counter.shape.kind !== "keyed") return;
  const column = columnWidths(plans).findIndex((width, i) => width > (metadata.widths[i] ?? 0));
  if (column < 0) return;
  const message = `the key ${counter.shape.by[column]} is a longer string here than counter ${counter.name} has room for`;
  throw new HitctlError("BAD_EXPRESSION", message, {
    hint: "a counter created with -e is laid out for those events; create one without -e, and attach to that",
  });
}

/** For a rule whose scope is pinned. It counts once the enable flag that this returns is set. */
async function attachProbesOf(pinned: PinnedCounter, prepared: PreparedRule): Promise<number> {
  const { counter, metadata } = pinned;
  const { token, keyTemplate } = prepared.query;
  ensureKeysFit(pinned, prepared);
  if (stackTermsOf(prepared).length > 0) await pinned.openOwnStacks(prepared);
  return attachProbes(pinned, prepared, pinned.directory("rule", token), async (programs, { enableFlag, scope }) => {
    if (!counter.coalesceHits) {
      programs.attachRule(prepared, { enableFlag, scope, action: pinned.action(keyTemplate !== undefined) });
      return [];
    }
    metadata.found[token] = encodeMember(alongFirstRelease(pinned, prepared.found));
    return shareHooks(pinned, enableFlag);
  });
}

/** The rule counts once the enable flag that this returns is set. */
export async function attachRule(pinned: PinnedCounter, prepared: PreparedRule): Promise<number> {
  await pinScope(pinned, prepared.query, pinned.directory("rule", prepared.query.token));
  return attachProbesOf(pinned, prepared);
}

export function switchCounter(pinned: PinnedCounter): Promise<void> {
  const { enabled, rules, shape, coalesceHits } = pinned.counter;
  return switchObject(pinned, enabled, {
    rules: rules.map((rule) => ({
      token: rule.token,
      directory: pinned.directory("rule", rule.token),
      query: () => queryOf(rule, shape),
    })),
    shareable: coalesceHits,
    attach: (prepared) => attachProbesOf(pinned, prepared),
    detachShared: () => pinned.retireDirectories("hook", () => false),
  });
}

/** Takes away all that there is of rules, whole or half made, that the counter's record does not have. */
export async function detachOtherRules(pinned: PinnedCounter): Promise<void> {
  const { counter, stored, metadata } = pinned;
  const isKept = (token: string): boolean => counter.rules.some((rule) => rule.token === token);
  const others = Object.keys(metadata.gates).filter((token) => !isKept(token));
  await stopRules(pinned, others);
  forgetRules(metadata, isKept);
  await pinned.retireDirectories("rule", isKept);
  if (counter.coalesceHits) await shareHooks(pinned);
  stored.writeMetadata(metadata);
}
