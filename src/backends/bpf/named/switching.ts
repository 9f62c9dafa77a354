/**
 * Disabling an object detaches its probes, and enabling it attaches them anew, so that nothing stale is left of calls
 * that were under way. Its cells stay, and so do the programs that follow its scopes.
 */
import { existsSync } from "node:fs";
import { HitctlError } from "../../../common/errors.ts";
import { plural } from "../../../common/text.ts";
import { isExact } from "../../../counting/caveats.ts";
import type { Query } from "../../../query/query.ts";
import { changedFileCaveats, hasChanged } from "../../../symbols/probed-file.ts";
import { ensureUsable } from "../failures.ts";
import { targetsOf, type FoundInFiles } from "../probes/hook.ts";
import { prepareRule, withCache, type PreparedRule } from "../probes/prepare.ts";
import { probesIn } from "./attach.ts";
import { isOfFirstRelease, sortPins } from "./first-release.ts";
import { forgetRules, keptOf, METADATA_FORMAT } from "./metadata.ts";
import type { PinnedObject } from "./pinned-object.ts";
import type { PinDirectory } from "./pins.ts";

interface PinnedRule {
  token: string;
  directory: PinDirectory;
  query(): Query;
}

/** What differs between a counter and a notifier. */
export interface Switchable {
  rules: PinnedRule[];
  /** As for `prepareRule`. */
  shareable?: boolean;
  /** Returns the rule's enable flag, which is not yet set. */
  attach(prepared: PreparedRule): Promise<number>;
  /** Detaches the programs that belong to no one rule. */
  detachShared?(): Promise<void>;
}

/** Clears the rules' enable flags, and keeps what only their programs can tell of the counts so far. */
export async function stopRules(pinned: PinnedObject, tokens: readonly string[]): Promise<void> {
  const { control, metadata } = pinned;
  const enableFlags = tokens.flatMap((token) => metadata.gates[token] ?? []);
  for (const enableFlag of enableFlags) control.set(enableFlag, false);
  // No program will be there to read the strings of these hits.
  control.add("unreadable", pinned.deferredHits(enableFlags));
  const watches = await pinned.watches(tokens.filter((token) => metadata.watches?.[token]));
  metadata.caveats.push(...(watches?.caveats.filter((caveat) => !isExact([caveat])) ?? []));
  const isKept = (token: string): boolean => !tokens.includes(token);
  metadata.gates = keptOf(metadata.gates, isKept);
  metadata.watches &&= keptOf(metadata.watches, isKept);
}

/** If it cannot, it returns why. */
async function detachAll(pinned: PinnedObject, object: Switchable): Promise<string | undefined> {
  const { metadata, stored } = pinned;
  const deferred = pinned.deferredHits();
  if (deferred > 0n) return `it waits for the strings of ${plural(deferred, "system call")}; disable it again later`;
  if (!object.rules.every(({ directory }) => sortPins(directory)))
    return "the first release made it, and detaching that takes CAP_SYS_ADMIN";
  const attached = object.rules.filter(({ token }) => token in metadata.gates).map(({ token }) => token);
  await stopRules(pinned, attached);
  // No hit is missed in a file that changes from now on.
  metadata.caveats.push(...changedFileCaveats(metadata.files.splice(0)));
  // What the first release found in files lacks the returns of functions, and later rules have had to match that.
  if (attached.some((token) => isOfFirstRelease(metadata, token))) metadata.found = {};
  metadata.format = METADATA_FORMAT;
  stored.writeMetadata(metadata);
  for (const { directory } of object.rules) await pinned.retire(probesIn(directory));
  await object.detachShared?.();
  stored.writeMetadata(metadata);
  return undefined;
}

/** What the rule's user probes meant, but for those whose files have since changed or gone. */
function stillFound({ metadata, stored }: PinnedObject, token: string): FoundInFiles {
  const found = Object.entries(stored.decodeMember<FoundInFiles>(metadata.found[token] ?? "{}"));
  return Object.fromEntries(
    found.filter(([, one]) => targetsOf(one).every(({ file }) => existsSync(file.path) && !hasChanged(file))),
  );
}

/** A probe that is gone does not hold up the other rules. Every result then says that its rule has missed. */
async function attachAgain(pinned: PinnedObject, object: Switchable, rule: PinnedRule): Promise<void> {
  const { control, metadata, stored } = pinned;
  const { token } = rule;
  ensureUsable(stored.context);
  // A command that was killed may have left half of it.
  await stopRules(pinned, [token]);
  await pinned.retire(probesIn(rule.directory));
  const query = withCache(rule.query(), stored.context);
  const prepared = await prepareRule(query, object.shareable, stillFound(pinned, token)).catch((error: unknown) => {
    if (!(error instanceof HitctlError) || error.code === "PERMISSION_DENIED") throw error;
    const message = `rule ${token} could not be attached again when it was enabled: ${error.message}`;
    stored.context.notice(`${stored.title}: ${message}`);
    if (!metadata.caveats.some((known) => known.token === token && known.message === message))
      metadata.caveats.push({ code: "not_placed", message, token });
    stored.writeMetadata(metadata);
  });
  if (!prepared) return;
  forgetRules(metadata, (other) => other !== token);
  control.set(await object.attach(prepared), true);
}

/** The object starts and stops on all its probes at once. */
export async function switchObject(pinned: PinnedObject, enabled: boolean, object: Switchable): Promise<void> {
  const { control, metadata, stored } = pinned;
  if (!enabled) control.set("enabled", false);
  // One that is disabled may yet be attached: half, or as the first release left it.
  const obstacle = control.isOn("enabled") ? undefined : await detachAll(pinned, object);
  if (obstacle && !enabled) stored.context.notice(`${stored.title} is disabled but stays attached: ${obstacle}`);
  if (!enabled) return;
  for (const rule of object.rules) {
    const enableFlag = metadata.gates[rule.token];
    if (enableFlag === undefined || !control.isOn(enableFlag)) await attachAgain(pinned, object, rule);
  }
  control.set("enabled", true);
}
