/** What a sample carries for its stack: the kernel's call chain, the user registers and a copy of the user stack. */
import { alignUp } from "../../abi/layout.ts";
import { CallchainContext, RegistersAbi, SampleField, sampleRecord } from "../../abi/perf-event.ts";
import { unwindRegisters } from "../../abi/unwind-registers.ts";
import { joinAddress, toAddress, type Address } from "../../symbols/addresses/function-table.ts";
import { addressAt } from "../../symbols/unwind/unwinder.ts";
import type { Stack } from "../sampling/source.ts";

const layout = unwindRegisters();
const sampledPlaces = layout?.byPerfBit.filter((place) => place >= 0) ?? [];
const [KERNEL_MARK, LOWEST_MARK] = [toAddress(CallchainContext.KERNEL), toAddress(CallchainContext.MAX)];

/** The kernel's limit is a little under 64 KiB. */
const COPY_BYTES = { least: 8 << 10, most: 63 << 10 };
/** For each CPU. More would slow the command down. */
const MAX_BYTES_PER_SECOND = 320 << 20;
/** A ring is to hold the samples of this many seconds, in which a large program's table can be read. */
const RING_SECONDS = 1 / 40;

/** How much of the stack each sample copies. It takes that room in the ring however short the stack is. */
export function copySize(ringBytes: number, samplesPerSecond: number): number {
  const affordable = Math.min(ringBytes / RING_SECONDS, MAX_BYTES_PER_SECOND) / samplesPerSecond;
  return Math.min(Math.max(affordable, COPY_BYTES.least), COPY_BYTES.most, ringBytes / 8);
}

export function stackAttributes(copyBytes: number): {
  fields: number;
  sample_regs_user?: bigint;
  sample_stack_user?: number;
} {
  if (!layout) return { fields: SampleField.CALLCHAIN };
  return {
    fields: SampleField.CALLCHAIN | SampleField.REGS_USER | SampleField.STACK_USER,
    sample_regs_user: layout.byPerfBit.reduce(
      (mask, place, bit) => (place < 0 ? mask : mask | (1n << BigInt(bit))),
      0n,
    ),
    sample_stack_user: copyBytes - (copyBytes % 8),
  };
}

/** For the sample at `at`: where the size of the room for its stack is, and how much of that room the stack fills. */
export function unusedRoomIn(
  records: DataView,
  at: number,
): { sizeAt: number; used: number; unused: number } | undefined {
  const abiAt = at + sampleRecord.size + 8 + 8 * records.getUint32(at + sampleRecord.size, true);
  if (!layout || records.getUint32(abiAt, true) === RegistersAbi.NONE) return undefined;
  const sizeAt = abiAt + 8 + 8 * sampledPlaces.length;
  const room = records.getUint32(sizeAt, true);
  const used = room === 0 ? 0 : alignUp(records.getUint32(sizeAt + 8 + room, true), 8);
  // A room of 0 would say that no size follows it.
  return { sizeAt, used: Math.max(used, 8), unused: Math.max(0, room - Math.max(used, 8)) };
}

/** Of the sample at `start`. The copy stays in `records`. */
export function stackAt(records: DataView, start: number): Stack {
  let at = start + sampleRecord.size;
  const count = (): number => records.getUint32((at += 8) - 8, true);
  const [kernel, chain]: [Address[], Address[]] = [[], []];
  for (let left = count(), inKernel = false; left > 0; left--, at += 8) {
    const entry = joinAddress(records.getUint32(at + 4, true), records.getUint32(at, true));
    if (entry < 0 && entry >= LOWEST_MARK) inKernel = entry === KERNEL_MARK;
    else if (inKernel) kernel.push(entry);
    else chain.push(addressAt(records, at));
  }
  if (!layout || count() !== RegistersAbi.WIDE) return { kernel, user: { chain, registers: undefined, copy: records } };
  const registers = new Float64Array(layout.count);
  for (const place of sampledPlaces) registers[place] = addressAt(records, (at += 8) - 8);
  const room = count();
  const size = room === 0 ? 0 : records.getUint32(at + room, true);
  return { kernel, user: { chain, registers, copy: new DataView(records.buffer, records.byteOffset + at, size) } };
}
