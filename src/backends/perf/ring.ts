import { Cleanup } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { sizeText } from "../../common/quantities.ts";
import { pageSize } from "../../sys/memory-map.ts";
import { Ring } from "../../sys/perf/ring.ts";

/** One of each for every CPU. */
export interface Rings {
  samples: Ring[];
  changes: Ring[];
}

/** A few seconds of samples at the default rate. */
const DEFAULT_SIZE = 1 << 20;
/** A sample with a stack is a thousand times as large. Events that no clock paces come in bursts. */
const SIZES_WITH_STACKS = { paced: 16 << 20, bursts: 64 << 20, allCpus: 256 << 20, least: 4 << 20 };
const CHANGES_SIZE = 256 << 10;
const SMALLEST_DEFAULT_SIZE = 32 << 10;
/** For all the CPUs together. */
const MAX_RING_BYTES = 1 << 30;

const powerOfTwoFrom = (size: number): number => 2 ** Math.ceil(Math.log2(Math.max(size, pageSize())));

interface RingsWanted {
  stacks: boolean;
  isPaced: boolean;
  bufferSize?: number;
}

function defaultSize({ stacks, isPaced }: RingsWanted, cpuCount: number): number {
  const { paced, bursts, allCpus, least } = SIZES_WITH_STACKS;
  return stacks ? Math.max(least, Math.min(isPaced ? paced : bursts, allCpus / cpuCount)) : DEFAULT_SIZE;
}

/** Rings are locked memory, of which an ordinary user has little. Unless told a size, it halves them until they fit. */
export function openRings(owner: Cleanup, cpus: number[], wanted: RingsWanted): Rings {
  const smallest = powerOfTwoFrom(wanted.bufferSize ?? SMALLEST_DEFAULT_SIZE);
  const largest = powerOfTwoFrom(wanted.bufferSize ?? defaultSize(wanted, cpus.length));
  if (smallest * cpus.length > MAX_RING_BYTES) {
    throw new HitctlError("LIMIT_EXCEEDED", `the rings of all CPUs may take at most ${sizeText(MAX_RING_BYTES)}`, {
      hint: "give a smaller --buffer-size",
    });
  }
  for (let size = largest; size >= smallest; size /= 2) {
    if (size * cpus.length > MAX_RING_BYTES) continue;
    const attempt = owner.own(new Cleanup());
    const onEachCpu = (bytes: number, wakeAfter?: number): Ring[] =>
      cpus.map((cpu) => attempt.own(new Ring(cpu, powerOfTwoFrom(bytes), wakeAfter)));
    const rings = unlessErrno(["EPERM", "ENOMEM"], () => ({
      samples: onEachCpu(size),
      // A mapped file is opened at once, before its process or its container can go.
      changes: onEachCpu(Math.min(CHANGES_SIZE, Math.max(size / 2, SMALLEST_DEFAULT_SIZE)), 1),
    }));
    if (rings) return rings;
    attempt.close();
  }
  throw new HitctlError("PERMISSION_DENIED", `you may not lock ${sizeText(smallest)} for each CPU's samples`, {
    hint: "give a smaller --buffer-size, end your other profiles, or raise ulimit -l or kernel.perf_event_mlock_kb",
  });
}
