import { exit, jump, Label, mov, type Listing } from "../../../abi/bpf-instructions.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { begin, type Environment } from "./frame.ts";
import type { ProgramSpec } from "./program.ts";
import { requireScope } from "./scope.ts";
import { identifyCall, onlyAt, saveCall, unnamedAtExit } from "./syscall-frame.ts";

/** For sys_enter, beside rules on exits: saves each call in some rule's scope that its exit will not name. */
export function execSaverProgram({ rules, control }: ProgramSpec, calls: BpfMap, environment: Environment): Listing {
  const [save, noRoom, end] = [new Label(), new Label(), new Label()];
  return [
    [begin, identifyCall("enter", environment.kernel), onlyAt(unnamedAtExit(), end)],
    rules.map(({ scope }) => {
      const outside = new Label();
      return [requireScope(scope, environment, outside, noRoom), jump(save), outside];
    }),
    jump(end),
    [save, saveCall(calls, environment.kernel, noRoom), jump(end)],
    [noRoom, control.count("skipped")],
    [end, mov("r0", 0), exit()],
  ];
}
