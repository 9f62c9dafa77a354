/** Brings the pins of a rule that the first release attached into today's order, so that it can be detached and come back. */
import { mkdirSync, renameSync } from "node:fs";
import { linkInfo, namedMapInfo, programInfo } from "../../../abi/bpf.ts";
import { closingAfter } from "../../../common/cleanup.ts";
import { unlessErrno } from "../../../common/errors.ts";
import { BpfMap, BpfObject, mapIdsOf } from "../../../sys/kernel/bpf.ts";
import { scopeMapNames } from "../code/scope.ts";
import { probesIn } from "./attach.ts";
import type { PinMetadata } from "./metadata.ts";
import type { PinDirectory } from "./pins.ts";

/** The programs that follow a scope. */
const FOLLOWERS = ["fork", "exec", "mkdir", "rmdir"].map((name) => `hitctl_${name}`);

export const isOfFirstRelease = ({ knownKeys }: PinMetadata, token: string): boolean => !knownKeys?.[token];

/** That release gave a notifier the first enable flag, and did not record it. */
export function noteNotifiersFlag(metadata: PinMetadata, token: string): void {
  if (metadata.lastGate < 0) metadata.gates[token] = metadata.lastGate = 0;
}

function pinScopeMaps(program: BpfObject, directory: PinDirectory): void {
  for (const id of mapIdsOf(program)) {
    closingAfter(BpfMap.withId(id), (map) => {
      const { name } = map.info(namedMapInfo);
      const pin = scopeMapNames.find((known) => name === `hitctl_${known}`);
      if (pin && !directory.child(pin).exists()) directory.pin(pin, map);
    });
  }
}

/**
 * That release pinned all a rule's programs side by side, and its scope's maps only through them. Counting goes on
 * undisturbed. False without CAP_SYS_ADMIN, which it takes to reach those maps.
 */
export function sortPins(directory: PinDirectory): boolean {
  const pinsNamed = (prefix: string): PinDirectory[] =>
    directory.names().flatMap((name) => (name.startsWith(prefix) ? directory.child(name) : []));
  const opening = <T>({ path }: PinDirectory, use: (object: BpfObject) => T): T =>
    closingAfter(BpfObject.open(path), use);
  const infos = pinsNamed("program-").map((pin) => ({ pin, ...opening(pin, (program) => program.info(programInfo)) }));
  const probes = infos.filter(({ name }) => !FOLLOWERS.includes(name));
  const pinAll = (): boolean => probes.every(({ pin }) => opening(pin, (one) => (pinScopeMaps(one, directory), true)));
  if (!unlessErrno(["EPERM"], pinAll)) return false;
  const ids = new Set(probes.map(({ id }) => id));
  const links = pinsNamed("link-").filter((pin) => ids.has(opening(pin, (link) => link.info(linkInfo).prog_id)));
  // The links go first, since they are known only by their programs.
  for (const { path, name } of [...links, ...probes.map(({ pin }) => pin)]) {
    mkdirSync(probesIn(directory).path, { recursive: true, mode: 0o700 });
    renameSync(path, probesIn(directory).child(name).path);
  }
  return true;
}
