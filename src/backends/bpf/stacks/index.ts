/** The stacks of one counter or stream. They are taken in the kernel, and named when a row is read. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Listing } from "../../../abi/bpf-instructions.ts";
import { Cleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import type { Caveat } from "../../../counting/caveats.ts";
import type { KeyedShape } from "../../../counting/counter.ts";
import { roomForStacks } from "../../../counting/stacks.ts";
import { probesOf } from "../../../query/pairing.ts";
import type { StackKind } from "../../../query/stack.ts";
import type { Value } from "../../../query/value.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { Ring } from "../../../sys/kernel/bpf-ring.ts";
import { hidesKernel, lockedDown } from "../../../sys/kernel/lockdown.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { procMatchesPids } from "../../../sys/proc.ts";
import { resume, whileStopped } from "../../../workload/hold.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { Environment } from "../code/frame.ts";
import type { RowStacks } from "../code/row.ts";
import type { ScopeMaps } from "../code/scope.ts";
import { describeKernel } from "../kernel.ts";
import { Tag, WORD } from "../maps/rows.ts";
import { bindingOf, type StackPlace } from "../probes/bindings.ts";
import { stackTermsOf, type PreparedRule } from "../probes/prepare.ts";
import { heldProcess } from "../watch/hold-code.ts";
import { StackFiles } from "./files.ts";
import { loadFirstFiles } from "./first-files.ts";
import { admitKey, needsUserStack, takeStack } from "./hit-code.ts";
import { stackMaps, stackStatus, type StackMaps } from "./maps.ts";
import { saveNames, StackNames } from "./names.ts";
import { watchNewCode } from "./new-code.ts";

const IDLE_MS = 60_000;
/** While a file is out of reach, each of its processes asks again. They are heard no more often than this. */
const RETRY_MS = 10;
/** A stream has no --max-keys, and gets room as for so many. */
const STREAM_KEYS = 32_768;

export interface StackOptions {
  context: BackendContext;
  /** Left out for a stream. */
  shape?: KeyedShape;
  lines?: boolean;
  /** Gives the map of that name, which it may have to create. */
  obtain(name: string, create: () => BpfMap): BpfMap;
  /** For a named object. */
  namesDirectory?: string;
}

const takesUserStacks = (prepared: PreparedRule): boolean =>
  stackTermsOf(prepared).some((term) => needsUserStack(term.what, bindingOf(term).stack as StackPlace));

/** Declines what this kernel cannot do, before anything is made. */
export function checkStacks(prepared: PreparedRule, context: BackendContext): void {
  if (hidesKernel()) throw lockedDown("taking a stack", "use --backend ptrace for the system calls of a command");
  if (describeKernel(context).forValues().offsets["mm_struct.mm_mt"] !== undefined) return;
  throw new HitctlError(
    "UNSUPPORTED",
    "the bpf back end takes stacks only where mappings are in a maple tree, as from Linux 6.1",
    {
      hint: takesUserStacks(prepared)
        ? "use --backend ptrace for the system calls of a command"
        : "use hitctl tprof monitor -g",
    },
  );
}

export class Stacks implements RowStacks {
  /** Some things are opened only when they are first needed, by when the owner may have handed this on. */
  private readonly cleanup = new Cleanup();
  private readonly maps: StackMaps;
  private readonly files: StackFiles;
  private readonly keyCount: BigInt64Array;
  private names: StackNames | undefined;
  private lines: boolean;

  constructor(
    private readonly options: StackOptions,
    owner: Cleanup,
  ) {
    const { context, shape, obtain, namesDirectory } = options;
    this.maps = stackMaps(shape?.maxKeys ?? STREAM_KEYS, obtain);
    const cleanup = owner.own(this.cleanup);
    const onLoad = namesDirectory === undefined ? undefined : saveNames.bind(undefined, namesDirectory);
    this.files = new StackFiles(this.maps, context, cleanup, onLoad);
    const { memory } = cleanup.own(new MemoryMap(this.maps.status.fd, stackStatus.size));
    this.keyCount = new BigInt64Array(memory, stackStatus.offsets.keys, 1);
    this.lines = options.lines ?? false;
  }

  take(what: StackKind, place: StackPlace, environment: Environment): Listing {
    return takeStack(what, place, this.maps, environment);
  }

  admit(slots: readonly number[]): Listing {
    const { shape } = this.options;
    return shape !== undefined && admitKey(this.maps, roomForStacks(shape.maxKeys, shape.by.length), slots);
  }

  decode(tag: number, buffer: Buffer, at: number): Value {
    const { maps, files, lines, options, cleanup } = this;
    this.names ??= new StackNames(maps, files, { ...options, lines }, cleanup);
    const id = buffer.readUInt32LE(at);
    return tag === Tag.CALLER ? this.names.caller(id, buffer.readUInt32LE(at + WORD / 2)) : this.names.stack(id);
  }

  /** Before the rule's programs are attached. */
  prepareFor(prepared: PreparedRule): void {
    if (takesUserStacks(prepared)) loadFirstFiles(this.files, prepared);
  }

  loadWanted(): boolean {
    return this.files.loadWanted();
  }

  /** Before the first row is read. */
  showLines(): void {
    this.lines = true;
  }

  /** Frees the room of so many keys, which a reset has taken. A key without its stacks never had any. */
  release(keys: number): void {
    const held = Atomics.load(this.keyCount, 0);
    Atomics.sub(this.keyCount, 0, keys < held ? BigInt(keys) : held);
  }

  /** About the rows that have been read. */
  caveats(): Caveat[] {
    return this.names?.caveats() ?? [];
  }

  /** Has a command's new code noticed before it runs. A stop would show on the kernel's own probes, and in other processes' calls. */
  watchCommand(prepared: PreparedRule, attached: AttachedPrograms, scope: ScopeMaps): void {
    if (!takesUserStacks(prepared)) return;
    const kinds = probesOf(prepared.query).map(({ kind }) => kind);
    const mayStop = procMatchesPids() && kinds.every((kind) => /^(syscall|uprobe|uretprobe|usdt)/.test(kind));
    const onlyLoneChildren = kinds.some((kind) => kind.startsWith("syscall"));
    watchNewCode(
      { maps: this.maps, scope, holding: mayStop ? { ring: this.maps.news, onlyLoneChildren } : undefined },
      attached,
    );
  }

  /** Loads tables as programs ask for them, until the maps are closed. */
  serve(): void {
    const ring = new Ring(this.maps.news, heldProcess.size, this.cleanup);
    const peek = (): number[] => ring.peek(Infinity, (data, at) => Number(heldProcess.decode(data, at).pid));
    let isOpen = true;
    this.cleanup.defer(() => {
      isOpen = false;
      peek().filter(Boolean).forEach(resume);
    });
    const load = async (): Promise<void> => void (isOpen && this.loadWanted());
    const serveAll = async (): Promise<void> => {
      while (isOpen) {
        const pids = peek();
        for (const pid of pids.filter(Boolean)) await whileStopped(pid, load);
        if (!isOpen) return;
        ring.consume(pids.length);
        if (!this.loadWanted()) await sleep(RETRY_MS);
        if (isOpen) await ring.waitForRecord(IDLE_MS);
      }
    };
    void serveAll();
  }
}
