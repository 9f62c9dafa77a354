/** The tracer's events for a probe on user code, and what can be said beforehand of the code that it will miss. */
import { statfsSync } from "node:fs";
import { OVERLAYFS_SUPER_MAGIC } from "../../../../abi/linux.ts";
import type { Caveat } from "../../../../counting/caveats.ts";
import { noSuchProbe } from "../../../../query/probe.ts";
import { findBinary, type Target } from "../../../../symbols/find-binary.ts";
import { ifReadable } from "../../../../symbols/input-file.ts";
import { startupLibraries } from "../../../../symbols/libraries.ts";
import { judgeFile, judgeRunning, probedCode, type FileDoubt } from "../../../../symbols/probed-code.ts";
import { codeRunBy, identityAt } from "../../../../symbols/running-code.ts";
import { processesIn } from "../../../../targets/members.ts";
import type { UserTarget } from "../../../../symbols/user-probes.ts";
import type { UserProbe } from "../../../../symbols/user-site.ts";
import { unsupported } from "../tracer/refusal.ts";
import { userEvents } from "./code-probes.ts";
import type { Match } from "./tracer-event.ts";

/** The tracer would probe the overlay's inode, which no process maps. */
const isOnOverlay = ({ path }: UserTarget): boolean =>
  ifReadable(() => statfsSync(path).type) === OVERLAYFS_SUPER_MAGIC;

/** About the files that the command starts with, or that the scope's processes run now. */
function survey(probe: UserProbe, probed: readonly UserTarget[], { program, scope, directory }: Target): FileDoubt[] {
  const codes = [probedCode(probe, probed)];
  if (program === undefined) return scope ? judgeRunning(codes, codeRunBy(processesIn(scope))) : [];
  const command = ifReadable(() => findBinary(program, directory));
  const paths = command === undefined ? [] : [command, ...[...startupLibraries(command)].map(({ path }) => path)];
  return paths.flatMap((path) => judgeFile(codes, { id: identityAt(path), path, open: () => path }));
}

export function matchUserCode(probe: UserProbe, found: readonly UserTarget[], target: Target): Match {
  const probed = found.filter((one) => !isOnOverlay(one));
  if (probed.length === 0) {
    const message = `LTTng cannot probe ${found[0]?.path}, because it is on an overlay file system`;
    return { events: [], whyNone: () => unsupported(message, "name the file in the layer that holds it") };
  }
  const message = `LTTng does not show which files the scope runs later, so ${probe.text} may miss another copy unseen`;
  const caveats: Caveat[] = [
    ...probed.flatMap(({ caveats = [] }) => caveats),
    ...survey(probe, probed, target).map(({ code, message }) => ({ code, message })),
    { code: "files_unchecked", message },
  ];
  const notices = probed.flatMap((one) => one.notices);
  return { events: probed.flatMap(userEvents), notices, caveats, whyNone: () => noSuchProbe(probe, []) };
}
