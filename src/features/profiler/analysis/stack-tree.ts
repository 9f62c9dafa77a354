import { addressOf, type Address, type Hex } from "../../../symbols/addresses/function-table.ts";
import { labelText, type CallTree, type FrameLabel } from "../../../output/stacks/call-tree.ts";
import { TRUNCATED } from "../../../query/stack.ts";
import { KeyTable, NumberList } from "./key-table.ts";
import type { Sample } from "./sample-file.ts";
import { frameLabel, type Frame, type ProcessSpace, type Symbolizer } from "../../../symbols/addresses/symbolizer.ts";

const [PARENT, LABEL] = [0, 1];
const NO_PARENT = 0xffffffff;

interface Stack {
  /** Innermost first; the first `kernel` of them are kernel addresses. */
  callers: Address[];
  kernel: number;
  isCut: boolean;
  /** The node at which this stack last ended, and the inputs for which that holds. */
  last?: { pid: number; space: ProcessSpace; base: number; kernel: boolean; node: number };
}

/** Stacks by name, with their common callers merged, under their event and their thread's name. */
export class StackTree implements CallTree {
  readonly labels: FrameLabel[] = [];
  private readonly nodes = new KeyTable(2, { noun: "stack frames", hint: "select fewer samples with -p or --event" });
  private readonly counts = new NumberList();
  private readonly labelIds = new Map<string, number>();
  private readonly labelsByFrame: number[][] = [];
  private readonly labelsByThread = new Map<number, number>();
  private readonly labelsByPid = new Map<number, number>();
  private readonly eventLabels: number[];
  private readonly stacks: Stack[] = [];

  constructor(
    private readonly symbolizer: Symbolizer,
    /** By counter; empty to leave events out of the stacks. */
    eventNames: readonly string[],
    /** Whether a process with no known name goes under its pid. */
    private readonly showsPid: boolean,
  ) {
    this.child(NO_PARENT, this.group("", "all"));
    this.eventLabels = eventNames.map((name) => this.group("event", name));
  }

  get nodeCount(): number {
    return this.nodes.size;
  }

  parentOf(node: number): number {
    return this.nodes.word(node, PARENT);
  }

  labelOf(node: number): number {
    return this.nodes.word(node, LABEL);
  }

  amountAt(node: number): number {
    return this.counts.get(node);
  }

  nameThread(tid: number, name: string): void {
    this.labelsByThread.set(tid, this.group("comm", name || '""'));
  }

  fork(pid: number, parentPid: number): void {
    const label = this.labelsByThread.get(parentPid);
    if (label === undefined) this.labelsByThread.delete(pid);
    else this.labelsByThread.set(pid, label);
  }

  defineStack(id: number, callers: readonly Hex[], kernel: number, isCut: boolean): void {
    this.stacks[id] = { callers: callers.map(addressOf), kernel, isCut };
  }

  add(sample: Sample, frame: Frame, stackId: number | undefined): void {
    const event = this.eventLabels[sample.counter];
    let node = event === undefined ? 0 : this.child(0, event);
    const thread = this.threadLabel(sample);
    if (thread !== undefined) node = this.child(node, thread);
    const stack = stackId === undefined ? undefined : this.stacks[stackId];
    if (stack) node = this.follow(stack, node, sample);
    this.counts.add(this.descend(node, frame), 1);
  }

  private threadLabel({ pid, lwp }: Sample): number | undefined {
    const named = this.labelsByThread.get(lwp) ?? this.labelsByThread.get(pid);
    if (named !== undefined || !this.showsPid) return named;
    let label = this.labelsByPid.get(pid);
    if (label === undefined) this.labelsByPid.set(pid, (label = this.group("comm", `pid ${pid}`)));
    return label;
  }

  private follow(stack: Stack, base: number, { pid, kernel }: Sample): number {
    const space = this.symbolizer.spaceOf(pid);
    const { last, callers } = stack;
    if (last?.pid === pid && last.space === space && last.base === base && last.kernel === kernel) return last.node;
    let node = stack.isCut ? this.child(base, this.label({ name: TRUNCATED, kind: "user" })) : base;
    for (let depth = callers.length - 1; depth >= 0; depth--) {
      // A return address is past its call, maybe in the next function. Where the kernel was entered is no such address.
      const isEntryPoint = kernel && depth === stack.kernel;
      const frame = this.symbolizer.frameAt(pid, (callers[depth] ?? 0) - (isEntryPoint ? 0 : 1), depth < stack.kernel);
      node = this.descend(node, frame);
    }
    stack.last = { pid, space, base, kernel, node };
    return node;
  }

  /** With lines, a frame is several nodes where calls were inlined. */
  private descend(node: number, frame: Frame): number {
    for (const label of (this.labelsByFrame[frame.id] ??= this.labelsOf(frame))) node = this.child(node, label);
    return node;
  }

  private labelsOf(frame: Frame): number[] {
    const [name, { kind, places }] = [frameLabel(frame), frame];
    if (!places) return [this.label({ name, kind })];
    return places.map(({ inlined = name, ...place }) => this.label({ name: inlined, kind, place })).reverse();
  }

  private group(title: string, name: string): number {
    return this.label({ name, kind: "group", title });
  }

  private label(label: FrameLabel): number {
    const key = `${label.kind} ${labelText(label)}`;
    let id = this.labelIds.get(key);
    if (id === undefined) this.labelIds.set(key, (id = this.labels.push(label) - 1));
    return id;
  }

  private child(parent: number, label: number): number {
    this.nodes.key[PARENT] = parent;
    this.nodes.key[LABEL] = label;
    return this.nodes.intern();
  }
}
