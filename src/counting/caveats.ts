import { listOf, plural } from "../common/text.ts";
import type { WorkloadEnd } from "../workload/workload.ts";

/** Every caveat code, with whether it makes a result inexact. Codes are part of the command contract. */
export const caveatCodes = {
  dropped: { inexact: true, meaning: "Hits found no room for their key, or their index was out of range." },
  overflow: { inexact: true, meaning: "A value passed the largest that its bitness holds, and wrapped." },
  underflow: { inexact: true, meaning: "A value passed the smallest that its bitness holds, and wrapped." },
  unreadable: { inexact: true, meaning: "A filter, sum or index needed a value that could not be read." },
  unpaired: { inexact: true, meaning: "Some hits needed a start, such as their call's entry, and none was seen." },
  starts_dropped: { inexact: true, meaning: "The table of starts was full, so some ends may have found none." },
  skipped: { inexact: true, meaning: "The kernel skipped the probe on some hits." },
  descendants_running: { inexact: true, meaning: "The command ended while processes that it started still ran." },
  timed_out: { inexact: true, meaning: "The command was ended at its `--timeout`, so only part of a run was counted." },
  not_followed: { inexact: true, meaning: "Some processes or threads in the scope were not counted." },
  multiplexed: { inexact: true, meaning: "A hardware counter was shared, and ran for part of the time only." },
  user_only: { inexact: true, meaning: "Permissions narrowed the event to user mode." },
  socket_replaced: { inexact: true, meaning: "Another daemon took the LTTng-UST socket, so new programs are missed." },
  records_lost: { inexact: true, meaning: "Samples or events were lost on their way from the kernel." },
  throttled: { inexact: true, meaning: "The kernel paused sampling because samples came too fast." },
  undersampled: { inexact: true, meaning: "An event gave far fewer samples than its total and period call for." },
  probes_left_out: { inexact: true, meaning: "A glob matched functions or tracepoints that cannot be probed." },
  entry_in_loop: { inexact: true, meaning: "A function jumps back to its probe, so a call may count several times." },
  file_changed: { inexact: true, meaning: "A probed file was replaced or changed, and the new one is not probed." },
  other_copy: {
    inexact: true,
    meaning: "The scope ran another copy of a probed file or function, which is not probed.",
  },
  not_placed: { inexact: true, meaning: "A probe, or its semaphore, was not in place in code that the scope ran." },
  inlined: { inexact: true, meaning: "The compiler inlined some calls of a probed function, and those are not seen." },
  out_of_scope: { inexact: true, meaning: "Some events of processes outside the scope were recorded too." },
  workload_altered: { inexact: true, meaning: "Being traced changed what the command did." },
  cut_short: { inexact: true, meaning: "A file or recording ends before its data does." },
  interrupted: {
    inexact: true,
    meaning: "An attach did not finish, and its rule may have counted until the next command.",
  },
  cells_merged: { inexact: true, meaning: "Hits that belong in different cells were counted in one." },
  calls_deferred: { inexact: true, meaning: "Some system calls have begun, but can count only when they return." },
  keys_undecided: { inexact: true, meaning: "A key that was cut or unreadable may belong to the selection." },
  input_inexact: { inexact: true, meaning: "A file that is compared was saved from an inexact run." },
  skips_unknown: { inexact: false, meaning: "The kernel may skip this kind of probe, and cannot report it." },
  file_unused: { inexact: false, meaning: "No process in the scope ran a probed file." },
  files_unchecked: {
    inexact: false,
    meaning: "It could not be checked that the scope ran no other copy of the probed code.",
  },
  code_shared: { inexact: false, meaning: "A probed function shares its code with another, whose calls count too." },
  names_unknown: { inexact: false, meaning: "Some hits are in the total, but their event's name is not known." },
  names_shared: { inexact: false, meaning: "If a 32-bit program ran, some of its calls took another call's name." },
  values_narrowed: { inexact: false, meaning: "The tracer keeps only part of a field that a filter or capture uses." },
  symbols_unknown: { inexact: false, meaning: "Some addresses could not be given a name." },
  cgroup_gone: { inexact: false, meaning: "The cgroup in the scope is gone, and no later one at its path is counted." },
  children_left_out: { inexact: false, meaning: "A process of `--pid` had children already, which are not covered." },
  target_gone: { inexact: false, meaning: "The processes, container or cgroup that the scope named have ended." },
  target_absent: { inexact: false, meaning: "No process has the scope's unit or name now; a later one is covered." },
  values_unknown: { inexact: false, meaning: "Some hits are in the total, but a key or capture of theirs is null." },
  stacks_truncated: { inexact: false, meaning: "Some stacks could not be followed to their root." },
  stops_included: { inexact: false, meaning: "Durations include the time for which ptrace stopped the thread." },
  probes_included: { inexact: false, meaning: "A `perf:` count includes the work of the other probes." },
  code_unchecked: { inexact: false, meaning: "An event given by its number counted nothing, and may not exist." },
  software_clock: { inexact: false, meaning: "There are no hardware counters, so a timer took the samples." },
} as const satisfies Record<string, { inexact: boolean; meaning: string }>;

export type CaveatCode = keyof typeof caveatCodes;

export interface Caveat {
  code: CaveatCode;
  message: string;
}

export const isExact = (caveats: readonly Caveat[]): boolean => !caveats.some(({ code }) => caveatCodes[code].inexact);

export const hasGone = (caveats: readonly Caveat[]): boolean => caveats.some(({ code }) => code === "target_gone");

export const unreadableCaveat = (hits: bigint): Caveat => ({
  code: "unreadable",
  message: `${plural(hits, "hit")} needed a value that could not be read`,
});

export const unpairedCaveat = (hits: bigint): Caveat => ({
  code: "unpaired",
  message: `${plural(hits, "hit")} could not count for want of a start, as when a call began before the probe did`,
});

/** The latest starts are kept when the table is full, so none is missed as long as every end finds its own. */
export function startsDroppedCaveats(starts: bigint, unpaired: bigint): Caveat[] {
  const message = `${plural(starts, "start")} found the table full, as too many others had not ended`;
  return starts > 0n && unpaired > 0n ? [{ code: "starts_dropped", message }] : [];
}

/** For timed functions whose code jumps back to their entry. */
export function lateEntryCaveats(names: readonly string[], path: string): Caveat[] {
  const message =
    `a call of ${listOf(names)} in ${path} may seem to begin late, as its code jumps back to its first ` +
    "instruction; build it with -fcf-protection or -fpatchable-function-entry=1";
  return names.length > 0 ? [{ code: "entry_in_loop", message }] : [];
}

/** Each message once. */
export const distinctCaveats = (caveats: readonly Caveat[]): Caveat[] => [
  ...new Map(caveats.map((caveat) => [caveat.message, caveat])).values(),
];

function timedOutCaveat(descendantsRemain: boolean): Caveat {
  const outcome = descendantsRemain ? "some of its processes could not be ended, and still run" : "was ended";
  const message = `the command reached its --timeout and ${outcome}; the counts are those up to then`;
  return { code: "timed_out", message };
}

/** Adds the caveat for a command that has timed out or has left processes running, unless the back end has given its own. */
export function withDescendants(caveats: Caveat[], { descendantsRemain, timedOut }: WorkloadEnd): Caveat[] {
  if (timedOut) return [timedOutCaveat(descendantsRemain), ...caveats];
  if (!descendantsRemain || caveats.some(({ code }) => code === "descendants_running")) return caveats;
  const message = "the command ended while processes that it started still ran; --wait-tree waits for them";
  return [...caveats, { code: "descendants_running", message }];
}
