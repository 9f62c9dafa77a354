/** Code that goes from a hit's selector, which says which of the hook's events it is, to its label and group. */
import {
  add,
  and,
  call,
  jumpIf,
  load,
  loadMapValue,
  mov,
  mul,
  rsh,
  store,
  type Label,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import { CONTEXT, FRAME, LABEL, Slot, type Environment } from "./frame.ts";
import type { HookPlan } from "../probes/hook-plan.ts";
import type { Labels } from "../maps/rows.ts";
import { tooComplex } from "../failures.ts";
import { bySelector } from "./syscall-frame.ts";
import type { Hook } from "../probes/hook.ts";

const ENTRY_SIZE = 4;
const GROUP_BITS = 10;

/** An entry for each selector: its label's number, above its group plus 1. An unwanted selector has 0. */
function eventTable({ hook, events, groups }: HookPlan, labels: Labels): Buffer {
  if (groups.length >= 1 << GROUP_BITS) throw tooComplex();
  const entries = new Uint32Array(events.length);
  events.forEach(({ group, label }, i) => (entries[i] = (labels.numberOf(label) << GROUP_BITS) | (group + 1)));
  return Buffer.from((hook.kind === "syscall" ? bySelector(hook, entries) : entries).buffer);
}

/** Outside system calls, the selector is the link's cookie. */
export function identifySite(hook: Hook): Listing {
  const hasCookie = "sites" in hook && hook.sites.length > 1;
  return hasCookie && [mov("r1", CONTEXT), call("get_attach_cookie"), store(8, FRAME, Slot.selector, "r0")];
}

/** Puts the hit's entry in r1. */
function loadEntry(plan: HookPlan, labels: Labels, environment: Environment, unwanted: Label): Listing {
  const table = eventTable(plan, labels);
  return [
    [load(8, "r1", FRAME, Slot.selector), jumpIf("r1", ">=", table.length / ENTRY_SIZE, unwanted)],
    [mul("r1", ENTRY_SIZE), loadMapValue("r2", environment.constants(table)), add("r2", "r1")],
    load(ENTRY_SIZE, "r1", "r2", 0),
  ];
}

/** Goes on only at one of the plan's events, with its label's number in the register for that. */
export function loadLabel(plan: HookPlan, labels: Labels, environment: Environment, unwanted: Label): Listing {
  const { hook, events } = plan;
  if (hook.kind !== "syscall" && events.length <= 1) return mov(LABEL, labels.numberOf(events[0]?.label ?? ""));
  const entry = loadEntry(plan, labels, environment, unwanted);
  return [entry, jumpIf("r1", "==", 0, unwanted), mov(LABEL, "r1"), rsh(LABEL, GROUP_BITS)];
}

/** Goes to the start of the hit's group. The first group's code must follow. */
export const jumpToGroup = (plan: HookPlan, labels: Labels, environment: Environment, starts: Label[]): Listing =>
  starts.length > 1 && [
    [loadEntry(plan, labels, environment, starts[0] as Label), and("r1", (1 << GROUP_BITS) - 1)],
    starts.map((start, group) => group > 0 && jumpIf("r1", "==", group + 1, start)),
  ];
