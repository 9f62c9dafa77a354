import { closeSync, openSync, statSync, writeFileSync } from "node:fs";
import { statisticNames } from "../../src/counting/sampler.ts";
import { MetadataWriter } from "../../src/backends/sampling/metadata-writer.ts";
import { toAddress } from "../../src/symbols/addresses/function-table.ts";
import { offsetsOf } from "../symbols/support.js";

/** Records as NetBSD's driver lays them out; `times` repeats one. */
export function sampleBytes(samples, recordSize = 24) {
  return Buffer.concat(
    samples.flatMap(({ pc, pid = 1, lwp = pid, cpu = 0, kernel = false, counter = 0, times = 1 }) => {
      const record = Buffer.alloc(24);
      [pid, lwp, cpu, counter * 2 ** 24 + Number(kernel)].forEach((word, i) => record.writeUInt32LE(word, 4 * i));
      record.writeBigUInt64LE(BigInt(pc), 16);
      return Array(times).fill(record.subarray(0, recordSize));
    }),
  );
}

/** Writes a profile and its metadata as a recorder does. `script` reports what happens, in order. */
export function recordProfile(
  path,
  script,
  { events = ["cpu-clock"], stacks = true, finish = true, caveats = [] } = {},
) {
  const fd = openSync(`${path}.meta`, "w");
  const described = events.map((name) => ({ name, user: true, kernel: true, period: 1000n }));
  const writer = new MetadataWriter(fd, { backend: "perf", recordSize: 24, stacks, events: described });
  const samples = [];
  script({
    writer,
    /** Maps all of `file` at `base`, and returns a function from a symbol to its address there. */
    load(pid, file, base, mappedPath = file) {
      const inode = statSync(file, { bigint: true }).ino;
      writer.note({ kind: "map", pid, start: BigInt(base), length: 0x100000n, offset: 0n, path: mappedPath, inode });
      return (symbol) => base + offsetsOf(file, symbol)[0];
    },
    sample(sample) {
      const { pc, pid = 1, callers = [], kernel = false, kernelCallers = 0, times = 1 } = sample;
      const frames = [pc, ...callers].map((address) => toAddress(BigInt(address)));
      const inKernel = frames.splice(0, Number(kernel) + kernelCallers);
      // What unwinding finds is given here, as addresses within instructions.
      const found = { frames: frames.map((address, depth) => address - Math.min(depth, 1)), isWhole: true };
      writer.code.unwind = () => ({ ...found, frames: [...found.frames] });
      const stack = stacks ? { kernel: inKernel } : undefined;
      for (let i = 0; i < times; i++) writer.sample(pid, toAddress(BigInt(pc)), kernel, stack);
      samples.push(sample);
    },
  });
  writer.flush();
  if (finish) writer.finish({ statistics: Object.fromEntries(statisticNames.map((name) => [name, 0n])), caveats });
  writer.code.close();
  closeSync(fd);
  writeFileSync(path, sampleBytes(samples));
}

/** A stand-in for NetBSD's /dev/ksyms: an ELF object with nothing but these functions, as [name, address, size]. */
export async function ksymsFile(box, functions) {
  const source = functions.map(
    ([name, address, size]) => `.type ${name}, @function; .set ${name}, ${address}; .size ${name}, ${size}\n`,
  );
  const { status, stderr } = await box.spawn("as", ["-o", "ksyms"], { input: source.join("") }).done;
  if (status !== 0) throw new Error(stderr);
  return box.path("ksyms");
}

export const analyze = (...words) => ["tprof", "analyze", ...words];
export const totals = ({ rows }) => rows.map(({ symbol, samples }) => `${symbol} ${samples}`);
