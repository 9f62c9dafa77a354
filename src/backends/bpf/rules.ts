/** Attaches and detaches the rules of a named counter. */
import { HitctlError } from "../../common/errors.ts";
import { shareHooks } from "./coalescing.ts";
import type { Kernel } from "./kernel.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { columnWidths } from "./rows.ts";
import type { Prepared } from "./trigger.ts";
import { type Ledger, standingCaveats, encodeMember } from "./metadata.ts";

function ensureKeysFit({ counter, ledger }: PinnedCounter, { plans }: Prepared): void {
  if (counter.shape.kind !== "keyed") return;
  const column = columnWidths(plans).findIndex((width, i) => width > (ledger.widths[i] ?? 0));
  if (column < 0) return;
  const message = `the key ${counter.shape.by[column]} is a longer string here than counter ${counter.name} has room for`;
  throw new HitctlError("BAD_EXPRESSION", message, {
    hint: "a counter created with -e is laid out for those events; create one without -e, and attach to that",
  });
}

/** The rule counts once the gate that this returns is opened. */
export function attachRule(pinned: PinnedCounter, prepared: Prepared, kernel: Kernel): Promise<number> {
  const { counter, ledger } = pinned;
  const { token, keyTemplate } = prepared.query;
  ensureKeysFit(pinned, prepared);
  const folder = pinned.folder("rule", token);
  return pinned.attach(prepared, kernel, folder, (programs, { gate, scope }) => {
    if (!counter.coalesceHits)
      return programs.attachRule(prepared, { gate, scope, sink: pinned.sink(keyTemplate !== undefined) });
    if (scope.marks) folder.pin("marks", scope.marks);
    if (scope.cgroup) folder.pin("cgroup", scope.cgroup);
    ledger.found[token] = encodeMember(prepared.found);
    const position = counter.rules.findIndex((rule) => rule.token === token);
    return shareHooks(pinned, counter.rules.slice(0, position + 1), kernel, gate);
  });
}

function forgetRules(ledger: Ledger, isKept: (token: string) => boolean): void {
  const keptOf = <T>(byToken: Record<string, T>): Record<string, T> =>
    Object.fromEntries(Object.entries(byToken).filter(([token]) => isKept(token)));
  ledger.gates = keptOf(ledger.gates);
  ledger.found = keptOf(ledger.found);
  ledger.knownKeys &&= keptOf(ledger.knownKeys);
  const detached = standingCaveats({
    caveats: ledger.caveats.filter(({ token = "" }) => !isKept(token)),
    files: ledger.files.filter(({ token }) => !isKept(token)),
  });
  ledger.caveats = [...detached, ...ledger.caveats.filter(({ token = "" }) => isKept(token))];
  ledger.files = ledger.files.filter(({ token }) => isKept(token));
}

/** Takes away all that there is of rules, whole or half made, that the counter's record does not have. */
export async function detachOtherRules(pinned: PinnedCounter, kernel: () => Kernel): Promise<void> {
  const { counter, stored, status, ledger } = pinned;
  const isKept = (token: string): boolean => counter.rules.some((rule) => rule.token === token);
  for (const [token, gate] of Object.entries(ledger.gates)) status.setGate(gate, isKept(token));
  const closed = Object.entries(ledger.gates).flatMap(([token, gate]) => (isKept(token) ? [] : gate));
  // No program will be there to read the strings of these hits.
  status.add("unreadable", pinned.deferredHits(closed));
  forgetRules(ledger, isKept);
  await pinned.retireFolders("rule", isKept);
  if (counter.coalesceHits) await shareHooks(pinned, counter.rules, kernel());
  stored.writeLedger(ledger);
}
