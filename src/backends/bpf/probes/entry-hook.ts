/** From hooks on returns to the one on the entries of those calls. */
import { uniqueBy, type Hook, type HookOf, type UprobeSite } from "./hook.ts";

function userEntries(ends: readonly HookOf<"uprobe">[]): UprobeSite[] {
  const sites = ends.flatMap((end) => end.sites);
  const entries = sites.flatMap(({ event, optional, is32Bit, entry }) =>
    entry ? { event, optional, is32Bit, entry, offset: BigInt(entry.offset), semaphore: 0n } : [],
  );
  return uniqueBy(entries, ({ offset }) => `${offset}`);
}

/** All of `ends` are in one file, or there is just one. The events stay those of the returns. */
export function entryHook(ends: readonly Hook[]): Hook {
  const [end] = ends as [Hook];
  const identity = `${end.identity} entry`;
  const at = (multi: boolean): Hook => {
    const fallback = multi ? () => at(false) : undefined;
    if (end.kind === "kprobe") return { ...end, identity, returns: false, multi, fallback };
    const sites = userEntries(ends as HookOf<"uprobe">[]);
    return { ...(end as HookOf<"uprobe">), identity, returns: false, session: false, sites, multi, fallback };
  };
  if (end.kind === "syscall") return { ...end, identity, phase: "enter" };
  return at(ends.some((one) => "multi" in one && one.multi));
}
