/** The dispatchers of a state directory. There is one for each hook that many rules need, and more only once that is full. */
import { rmSync } from "node:fs";
import { Cleanup, closingAfter } from "../../../common/cleanup.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import { VerifierError } from "../../../sys/kernel/bpf.ts";
import type { Dispatch } from "../attach/attached-programs.ts";
import type { HookProgram, ProgramGenerator } from "../attach/load.ts";
import type { Interest } from "../code/interest.ts";
import { describeKernel, typedTracepoints, type Kernel, type TypedTracepoint } from "../kernel.ts";
import { Pins, type PinDirectory } from "../named/pins.ts";
import { isDisabled } from "../probes/hook.ts";
import { timeBareCall } from "./bystanders.ts";
import { isOnCalls } from "./code.ts";
import { Dispatcher } from "./dispatcher.ts";
import { compileMember, PACK_ROOM, storeMember } from "./member.ts";

interface Place {
  dispatcher: Dispatcher;
  pack: number;
}

/** Its methods need the state lock held. */
export class Dispatchers {
  private readonly directory: PinDirectory;
  private readonly kernel = (): Kernel => describeKernel(this.context);

  constructor(private readonly context: BackendContext) {
    this.directory = new Pins(context).directoryOf("dispatchers");
  }

  private numbered(hook: TypedTracepoint, number: number): Dispatcher {
    return new Dispatcher(this.directory.child(`${hook}-${number}`), hook, number, this.kernel);
  }

  private of(hook: TypedTracepoint): Dispatcher[] {
    const numbers = this.directory.names().flatMap((name) => (name.startsWith(hook) ? Number(name.split("-")[1]) : []));
    return numbers.sort((a, b) => a - b).map((number) => this.numbered(hook, number));
  }

  private findRoom(hook: TypedTracepoint, weight: number, first: Place | undefined): Place {
    const dispatchers = this.of(hook);
    for (const dispatcher of dispatchers.filter(({ number }) => number >= (first?.dispatcher.number ?? 0))) {
      const pack = dispatcher.packWithRoom(weight, dispatcher.number === first?.dispatcher.number ? first.pack : 0);
      if (pack !== undefined) return { dispatcher, pack };
    }
    return { dispatcher: this.numbered(hook, (dispatchers.at(-1)?.number ?? -1) + 1), pack: 0 };
  }

  /** Returns the member's weight. */
  private store(program: ProgramGenerator, interest: Interest, home: PinDirectory): number {
    return closingAfter(new Cleanup(), (cleanup) =>
      storeMember(compileMember(program, interest, this.kernel(), cleanup), home, cleanup),
    );
  }

  /** Where the member went. Undefined if the kernel takes it neither beside others nor in a pack of its own. */
  private add(hook: TypedTracepoint, home: PinDirectory, weight: number, first?: Place): Place | undefined {
    if (isOnCalls(hook) && this.of("sys_enter").length + this.of("sys_exit").length === 0) timeBareCall(this.context);
    for (const claimed of new Set([weight, PACK_ROOM])) {
      const place = this.findRoom(hook, claimed, first);
      try {
        place.dispatcher.add(home, place.pack, claimed);
        return place;
      } catch (error) {
        if (!(error instanceof VerifierError)) throw error;
        if (process.env.HITCTL_BPF_LOG) process.stderr.write(error.log);
      }
    }
    rmSync(home.path, { recursive: true });
    return undefined;
  }

  /** For the programs of one rule, which are kept in `directory`. Those of one hook run in the order in which they come. */
  forRule(directory: PinDirectory): Dispatch {
    const latest = new Map<TypedTracepoint, Place | undefined>();
    let members = 0;
    return (program, hook) => {
      const followsOwnLink = latest.has(hook) && !latest.get(hook);
      if (!program.interest || followsOwnLink || isDisabled("dispatcher")) return false;
      const home = directory.child(`member-${members++}`);
      latest.set(
        hook,
        this.add(hook, home, this.store(program, program.interest(this.kernel()), home), latest.get(hook)),
      );
      return latest.get(hook) !== undefined;
    };
  }

  /** For a program that takes the place of the one in `directory`, if there is one. It has a pack to itself, to grow in. */
  replace(program: HookProgram, directory: PinDirectory): boolean {
    if (program.hook.kind !== "syscall" || !program.interest) return false;
    const hook = `sys_${program.hook.phase}` as const;
    const home = directory.child("member-0");
    const [place] = this.of(hook).flatMap((dispatcher) => {
      const pack = dispatcher.packOf(home);
      return pack === undefined ? [] : { dispatcher, pack };
    });
    if (!place && isDisabled("dispatcher")) return false;
    for (const name of home.names()) if (name.startsWith("map-")) rmSync(home.child(name).path);
    this.store(program, program.interest(this.kernel()), home);
    if (!place) return this.add(hook, home, PACK_ROOM) !== undefined;
    place.dispatcher.reload(place.pack);
    return true;
  }

  /** Takes the members whose pins have been removed out of their packs. */
  async sweep(): Promise<void> {
    for (const dispatcher of typedTracepoints.flatMap((hook) => this.of(hook))) await dispatcher.sweep();
  }
}
