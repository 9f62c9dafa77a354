/** A look at running processes stops none of them, so other code that they take up is reported, and not probed. */
import type { Caveat } from "../../../counting/caveats.ts";
import { changedFileCaveats } from "../../../symbols/probed-file.ts";
import { processesIn } from "../../../targets/members.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { ScopeMaps } from "../code/scope.ts";
import { filesOf, type PreparedRule } from "../probes/prepare.ts";
import { readWatch } from "./doubts.ts";
import { FileWatch } from "./file-watch.ts";
import { createWatchMap, SeenFiles } from "./seen-files.ts";

export function watchTarget(
  prepared: PreparedRule,
  attached: AttachedPrograms,
  scope: ScopeMaps,
): { caveats(): Caveat[] } {
  const watch = new FileWatch(prepared, attached, new SeenFiles((name) => attached.cleanup.own(createWatchMap(name))));
  watch.start(scope);
  const { query } = prepared;
  const record = { codes: watch.codes, doubts: watch.survey(processesIn(query.scope)), scope: query.scope };
  return {
    caveats: () => [
      ...readWatch(watch.files, record).caveats,
      ...changedFileCaveats(filesOf(prepared)),
      ...watch.caveats(),
    ],
  };
}
