/** Code that calls the routine for a string that is built at the hit: a path, a socket's address or a command line. */
import {
  jump,
  jumpIf,
  Label,
  load,
  loadConstant,
  mov,
  store,
  type Instruction,
  type Listing,
} from "../../../../abi/bpf-instructions.ts";
import { AT_FDCWD } from "../../../../abi/linux.ts";
import { constant } from "../../../../query/expression/names.ts";
import type { IntegerTerm, StringTerm } from "../../../../query/expression/typed.ts";
import { fieldTerm } from "../../../../query/own-fields.ts";
import { Tag } from "../../maps/rows.ts";
import { bindingOf } from "../../probes/bindings.ts";
import type { Field } from "../../probes/hook.ts";
import { readMemory } from "../fields.ts";
import { FRAME, narrow, pointTo, SCRATCH, Slot, TASK, type Environment } from "../frame.ts";
import { fetchArguments } from "../syscall-frame.ts";
import { Area } from "./builder.ts";
import { KernelMemory } from "./kernel-memory.ts";
import { cgroupPath, descriptorPath, programPath, workingDirectory } from "./paths.ts";
import { NO_LENGTH, peerAddress, socketAddress } from "./sockets.ts";
import { askedCommandLine, boundedString, commandLine, countArguments } from "./user-texts.ts";

type Integer = IntegerTerm<Field>;
export type BuiltString = StringTerm<Field> & { op: "lookup" | "process" | "string-at" };

/** Nothing is mapped in the first page, so a descriptor or a count that is taken for an address need not wait. */
export const LOWEST_ADDRESS = 4096;

/** A kernel thread may borrow the memory of a process. */
const PF_KTHREAD = 0x200000;

/** Fetches an argument of a system call that the rule's own terms may not name. */
export const fetchArgument = ({ source }: Field, { phase, kernel }: Environment): Listing =>
  typeof source === "number" && phase !== undefined && fetchArguments([source], phase, kernel);

export class StringBuilder {
  /** For a string that is unreadable before any routine has tried. */
  readonly unreadable = new Label();

  /** `area` is an offset in the scratch area. `requireOwnMemory` goes on unless an exec has replaced the caller's. */
  constructor(
    private readonly environment: Environment,
    private readonly area: number,
    private readonly evaluate: (term: Integer, unreadable: Label) => Listing,
    private readonly requireOwnMemory: (gone: Label) => Listing,
  ) {}

  build(term: BuiltString): Listing {
    if (term.op === "string-at") return this.bounded(term);
    if (term.op === "process") return this.processText(term);
    if (term.what === "sockaddr") return this.sockaddr(term);
    const operand = [this.integer(term.operand), mov("r2", "r0")];
    if (term.what === "peer") return [operand, this.run(peerAddress(this.environment))];
    return [operand, term.what === "path" ? this.path(term) : this.run(cgroupPath(this.memory))];
  }

  private get memory(): KernelMemory {
    return new KernelMemory(this.environment.kernel);
  }

  private integer(term: Integer): Listing {
    return this.evaluate(term, this.unreadable);
  }

  private argument(field: Field): Listing {
    return [fetchArgument(field, this.environment), this.integer(fieldTerm(field) as Integer)];
  }

  private run(routine: Instruction): Listing {
    return [pointTo("r1", SCRATCH, this.area), routine];
  }

  /** Puts the address in r2, and in r3 what `length` leaves in r0. */
  private span(address: Integer, length: Listing): Listing {
    const kept = this.area + Area.text;
    return [
      [length, jumpIf("r0", "==", 0, this.unreadable), store(8, SCRATCH, kept, "r0")],
      [
        this.integer(address),
        jumpIf("r0", "<", LOWEST_ADDRESS, this.unreadable),
        mov("r2", "r0"),
        load(8, "r3", SCRATCH, kept),
      ],
    ];
  }

  private bounded({ memory, address, length = constant(0n) }: BuiltString & { op: "string-at" }): Listing {
    const [some, located] = [new Label(), new Label()];
    return [
      [this.integer(length), length.type.signed && jumpIf("r0", "s<", 0, this.unreadable), jumpIf("r0", "!=", 0, some)],
      [this.integer(address), mov("r2", "r0"), mov("r3", 0), jump(located)],
      [some, this.span(address, false), memory === "user" && this.requireOwnMemory(this.unreadable)],
      [located, this.run(boundedString(memory))],
    ];
  }

  /** For the descriptor in r2. An int in a whole register may have zeros above it. */
  private path(term: BuiltString & { op: "lookup" }): Listing {
    const { bits } = term.operand.type;
    const ofDescriptor = this.run(descriptorPath(this.memory));
    if (!term.mayBeCwd) return ofDescriptor;
    const [cwd, done] = [new Label(), new Label()];
    return [
      jumpIf("r2", "==", AT_FDCWD, cwd),
      bits === 64 && [loadConstant("r1", BigInt.asUintN(32, BigInt(AT_FDCWD))), jumpIf("r2", "==", "r1", cwd)],
      [ofDescriptor, jump(done), cwd, this.run(workingDirectory(this.memory)), done],
    ];
  }

  /** A call such as accept gives back an address and its length, unless it fails. */
  private addressLength(length: Integer | undefined): Listing {
    const { environment, unreadable } = this;
    if (length?.op !== "field") return mov("r0", NO_LENGTH);
    const throughPointer = [
      environment.phase === "exit" && [load(8, "r1", FRAME, Slot.returnValue), jumpIf("r1", "s<", 0, unreadable)],
      [mov("r3", "r0"), readMemory("user", 4, unreadable)],
    ];
    return [
      [this.argument(length.field), length.type.display === "address" && throughPointer],
      [narrow("r0", { bits: 32, signed: true }), jumpIf("r0", "s<", 0, unreadable)],
    ];
  }

  private sockaddr(term: BuiltString & { op: "lookup" }): Listing {
    const { addressLength } = term;
    const { mayBeInKernel } = bindingOf(term);
    const isKnown = !mayBeInKernel || addressLength?.type.display !== "address";
    const [inKernel, done] = [new Label(), new Label()];
    return [
      [
        this.span(term.operand, this.addressLength(isKnown ? addressLength : undefined)),
        this.requireOwnMemory(this.unreadable),
      ],
      [mayBeInKernel === true && jumpIf("r2", "s<", 0, inKernel), this.run(socketAddress("user", this.environment))],
      [jump(done), inKernel, this.run(socketAddress("kernel", this.environment)), done],
    ];
  }

  private processText(term: BuiltString & { op: "process" }): Listing {
    const { memory, unreadable } = this;
    if (term.asked) return this.askedArguments(term.asked.vector);
    return [
      [load(4, "r0", TASK, memory.offsetOf("task_struct.flags")), jumpIf("r0", "&", PF_KTHREAD, unreadable)],
      this.run(term.what === "exe" ? programPath(memory) : commandLine(memory)),
    ];
  }

  private withVector(vector: Field, routine: (pointerSize: 4 | 8) => Instruction): Listing {
    const size = vector.type.kind === "integer" && vector.type.bits === 32 ? 4 : 8;
    return [this.argument(vector), mov("r2", "r0"), this.run(routine(size))];
  }

  /**
   * Once a deferred exec has succeeded, the new program has the arguments that were asked for, unless an interpreter was
   * put before them. Then there are more than `countAsked` found at the entry.
   */
  private askedArguments(vector: Field): Listing {
    const { memory, unreadable } = this;
    const ofCaller = this.withVector(vector, askedCommandLine);
    if (this.environment.phase !== "retry") return ofCaller;
    const [replaced, done] = [new Label(), new Label()];
    return [
      [this.requireOwnMemory(replaced), ofCaller, jump(done), replaced],
      [
        load(8, "r3", TASK, memory.offsetOf("task_struct.mm")),
        load(8, "r3", "r3", memory.offsetOf("mm_struct.start_stack")),
      ],
      [
        readMemory("user", 4, unreadable),
        load(8, "r1", SCRATCH, this.area + Area.text),
        jumpIf("r0", "!=", "r1", unreadable),
      ],
      [this.run(commandLine(memory)), done],
    ];
  }

  /** After `build`, at the entry of an exec that is deferred. */
  countAsked(vector: Field): Listing {
    const readable = new Label();
    const test = [load(1, "r0", SCRATCH, this.area + Area.tag), jumpIf("r0", "!=", Tag.UNREADABLE, readable)];
    return [test, this.withVector(vector, countArguments), readable];
  }
}
