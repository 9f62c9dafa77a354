/** Reads of the kernel's structures from inside a routine. What cannot be read gives 0. */
import {
  call,
  callKernelFunction,
  load,
  mov,
  type Listing,
  type Register,
  type Width,
} from "../../../../abi/bpf-instructions.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { hasOpenLoops, type Kernel, type Member, type OptionalMember, type ValueMember } from "../../kernel.ts";
import { FRAME, pointTo, Slot } from "../frame.ts";

export type AnyMember = Member | OptionalMember | ValueMember;

/** Of the dentry in a `struct path`, the text in a `struct qstr`, and the back link in a list's node. */
export const SECOND_WORD = 8;

export class KernelMemory {
  private readonly cast: ReturnType<Kernel["forValues"]>["cast"];

  /** A cast makes a read several times as quick as a helper does, but takes longer to prepare. */
  constructor(
    readonly kernel: Kernel,
    mayCast = true,
  ) {
    this.cast = mayCast && hasOpenLoops() ? kernel.forValues().cast : undefined;
  }

  find(member: AnyMember): number | undefined {
    const { kernel } = this;
    return kernel.offsets[member as OptionalMember] ?? kernel.forValues().offsets[member as ValueMember];
  }

  /** The offset of the first of these members that the kernel has. */
  offsetOf(...members: AnyMember[]): number {
    const offset = members.map((member) => this.find(member)).find((one) => one !== undefined);
    if (offset !== undefined) return offset;
    throw new HitctlError("UNSUPPORTED", `this kernel has no ${members[0]}, which one of these values is read from`, {
      hint: "leave out path(), peer(), exe, cmdline, name(cgroup) and stacks",
    });
  }

  /** Leaves in r0 what is at this member or offset of the address in `base`. */
  read(base: Register, at: AnyMember | number, size: Width = 8): Listing {
    const offset = typeof at === "number" ? at : this.offsetOf(at);
    const { cast } = this;
    if (cast) {
      return [
        pointTo("r1", base, offset),
        mov("r2", cast.type),
        callKernelFunction(cast.function),
        load(size, "r0", "r0", 0),
      ];
    }
    return [
      [pointTo("r3", base, offset), pointTo("r1", FRAME, Slot.transfer), mov("r2", size)],
      [call("probe_read_kernel"), load(size, "r0", FRAME, Slot.transfer)],
    ];
  }

  /** Leaves in r0 the end of a chain of pointers that begins in the current task. */
  fromTask(...chain: AnyMember[]): Listing {
    return [call("get_current_task"), chain.map((member) => this.read("r0", member))];
  }
}
