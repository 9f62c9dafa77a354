/** Attaches and detaches the rules of a named counter. */
import { HitctlError } from "../../../common/errors.ts";
import { isExact } from "../../../counting/caveats.ts";
import { alongFirstRelease, shareHooks } from "./coalescing.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { columnWidths } from "../maps/rows.ts";
import { stackTermsOf, type PreparedRule } from "../probes/prepare.ts";
import { type PinMetadata, standingCaveats, encodeMember } from "./metadata.ts";
import { attachPinned } from "./attach.ts";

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

/** The rule counts once the enable flag that this returns is set. */
export async function attachRule(pinned: PinnedCounter, prepared: PreparedRule): Promise<number> {
  const { counter, metadata } = pinned;
  const { token, keyTemplate } = prepared.query;
  ensureKeysFit(pinned, prepared);
  if (stackTermsOf(prepared).length > 0) await pinned.openOwnStacks(prepared);
  const directory = pinned.directory("rule", token);
  return attachPinned(pinned, prepared, directory, async (programs, { enableFlag, scope }) => {
    if (!counter.coalesceHits) {
      programs.attachRule(prepared, { enableFlag, scope, action: pinned.action(keyTemplate !== undefined) });
      return [];
    }
    metadata.found[token] = encodeMember(alongFirstRelease(pinned, prepared.found));
    const position = counter.rules.findIndex((rule) => rule.token === token);
    return shareHooks(pinned, counter.rules.slice(0, position + 1), enableFlag);
  });
}

function forgetRules(metadata: PinMetadata, isKept: (token: string) => boolean): void {
  const keptOf = <T>(byToken: Record<string, T>): Record<string, T> =>
    Object.fromEntries(Object.entries(byToken).filter(([token]) => isKept(token)));
  metadata.gates = keptOf(metadata.gates);
  metadata.found = keptOf(metadata.found);
  metadata.watches &&= keptOf(metadata.watches);
  metadata.knownKeys &&= keptOf(metadata.knownKeys);
  const detached = standingCaveats({
    caveats: metadata.caveats.filter(({ token = "" }) => !isKept(token)),
    files: metadata.files.filter(({ token }) => !isKept(token)),
  });
  metadata.caveats = [...detached, ...metadata.caveats.filter(({ token = "" }) => isKept(token))];
  metadata.files = metadata.files.filter(({ token }) => isKept(token));
}

/** Takes away all that there is of rules, whole or half made, that the counter's record does not have. */
export async function detachOtherRules(pinned: PinnedCounter): Promise<void> {
  const { counter, stored, control, metadata } = pinned;
  const isKept = (token: string): boolean => counter.rules.some((rule) => rule.token === token);
  for (const [token, enableFlag] of Object.entries(metadata.gates)) control.set(enableFlag, isKept(token));
  const closed = Object.entries(metadata.gates).flatMap(([token, enableFlag]) => (isKept(token) ? [] : enableFlag));
  // No program will be there to read the strings of these hits.
  control.add("unreadable", pinned.deferredHits(closed));
  const watches = await pinned.watches(Object.keys(metadata.watches ?? {}).filter((token) => !isKept(token)));
  metadata.caveats.push(...(watches?.caveats.filter((caveat) => !isExact([caveat])) ?? []));
  forgetRules(metadata, isKept);
  await pinned.retireDirectories("rule", isKept);
  if (counter.coalesceHits) await shareHooks(pinned, counter.rules);
  stored.writeMetadata(metadata);
}
