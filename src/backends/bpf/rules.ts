/** Attaches and detaches the rules of a named counter. */
import { withCleanup } from "../../common/cleanup.ts";
import type { Rule } from "../../counting/counter.ts";
import { HitctlError } from "../../common/errors.ts";
import { shareHooks } from "./coalescing.ts";
import { Installation } from "./installation.ts";
import type { Kernel } from "./kernel.ts";
import type { PinnedCounter } from "./pinned-counter.ts";
import { columnWidths, WORD } from "./rows.ts";
import { createScope } from "./scope.ts";
import { GATES } from "./status.ts";
import { type Ledger, standingCaveats, encodeMember } from "./store.ts";
import { filesOf, siteCaveats, type Prepared, knownKeys } from "./trigger.ts";
import { u32Bytes } from "../../sys/kernel/bpf.ts";

/** Gates are taken in turn, because the programs of a detached rule may run for a moment longer. */
function takeGate(ledger: Ledger, token: string): number {
  const taken = new Set(Object.values(ledger.gates));
  do ledger.lastGate = (ledger.lastGate + 1) % GATES;
  while (taken.has(ledger.lastGate));
  return (ledger.gates[token] = ledger.lastGate);
}

function ensureKeysFit({ counter, ledger }: PinnedCounter, { plans }: Prepared): void {
  if (counter.shape.kind !== "keyed") return;
  const column = columnWidths(plans).findIndex((width, i) => width > (ledger.widths[i] ?? 0));
  if (column < 0) return;
  const message = `the key ${counter.shape.by[column]} is a longer string here than counter ${counter.name} has room for`;
  throw new HitctlError("BAD_EXPRESSION", message, {
    hint: "a counter created with -e is laid out for those events; create one without -e, and attach to that",
  });
}

/** The rule counts once `status.setGate` opens the gate that this returns. `rules` are the counter's, up to this one. */
export async function attachRule(
  pinned: PinnedCounter,
  rules: Rule[],
  prepared: Prepared,
  kernel: Kernel,
): Promise<number> {
  const { counter, stored, status, ledger, labels } = pinned;
  const rule = rules.at(-1);
  if (!rule) throw new Error("there is no rule to attach");
  ensureKeysFit(pinned, prepared);
  const gate = takeGate(ledger, rule.token);
  const folder = pinned.folder("rule", rule.token);
  const attached = await withCleanup(async (cleanup) => {
    const deferredCounts = stored.deferredCounts(cleanup);
    // The gate's last rule may have been detached with hits deferred.
    deferredCounts.update(u32Bytes(gate), Buffer.alloc(WORD));
    const installation = new Installation(kernel, cleanup);
    const scope = createScope(rule.scope, installation, status);
    if (!counter.coalesceHits) {
      const sink = pinned.sink(rule.keyTemplate !== undefined);
      installation.attachRule(prepared, { gate, scope, sink }, { status, labels, deferredCounts });
      folder.keep(installation);
      return [installation];
    }
    folder.keep(installation);
    if (scope.marks) folder.pin("marks", scope.marks);
    if (scope.cgroup) folder.pin("cgroup", scope.cgroup);
    ledger.found[rule.token] = encodeMember(prepared.found);
    return shareHooks(pinned, rules, kernel, gate);
  });
  const { token } = rule;
  const caveats = attached.flatMap((programs) => programs.caveats());
  const leftOut = attached.flatMap((programs) => programs.leftOut);
  ledger.knownKeys = { ...ledger.knownKeys, [token]: encodeMember(knownKeys(prepared, leftOut)) };
  ledger.caveats.push(...[...caveats, ...siteCaveats(prepared)].map((caveat) => ({ ...caveat, token })));
  ledger.files.push(...filesOf(prepared).map((file) => ({ ...file, token })));
  stored.writeLedger(ledger);
  return gate;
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

/** Takes away all that there is of rules other than `kept`, whole or half made. */
export async function keepOnlyRules(pinned: PinnedCounter, kept: Rule[], kernel: () => Kernel): Promise<void> {
  const { counter, stored, status, ledger } = pinned;
  const isKept = (token: string): boolean => kept.some((rule) => rule.token === token);
  for (const [token, gate] of Object.entries(ledger.gates)) status.setGate(gate, isKept(token));
  const closed = Object.entries(ledger.gates).flatMap(([token, gate]) => (isKept(token) ? [] : gate));
  // No program will be there to read the strings of these hits.
  status.add("unreadable", stored.deferredHits(closed));
  forgetRules(ledger, isKept);
  await pinned.retireFolders(
    "rule",
    kept.map(({ token }) => token),
  );
  if (counter.coalesceHits) await shareHooks(pinned, kept, kernel());
  stored.writeLedger(ledger);
}
