/** Raises the USDT semaphores that the kernel misses in a new process. */
import { openSync, readSync, writeSync } from "node:fs";
import { closingAfter } from "../common/cleanup.ts";
import { unlessErrno } from "../common/errors.ts";
import { Descriptor } from "../sys/descriptor.ts";
import { ifReadable } from "./input-file.ts";
import type { ProbedFile } from "./probed-file.ts";
import { codeRunBy, reach } from "./running-code.ts";
import type { UserSite } from "./user-site.ts";

/** By each semaphore's address, the addresses of its markers. */
function semaphoresIn(
  pid: number,
  targets: readonly { file: ProbedFile; sites: UserSite[] }[],
): Map<bigint, Set<bigint>> {
  const markers = new Map<bigint, Set<bigint>>();
  for (const code of codeRunBy([pid])) {
    const identity = reach(code)?.identity;
    for (const { offset, toSemaphore } of targets.flatMap(({ file, sites }) =>
      file.identity === identity ? sites : [],
    )) {
      const marker = code.start + BigInt(offset) - code.offset;
      if (toSemaphore === undefined || marker < code.start || marker >= code.end) continue;
      const semaphore = marker + BigInt(toSemaphore);
      markers.set(semaphore, (markers.get(semaphore) ?? new Set<bigint>()).add(marker));
    }
  }
  return markers;
}

/**
 * Counts one up for each marker, since the kernel takes as much off when the probes go. While a library is being
 * mapped this may reach a page that is replaced a moment later, or none; it is then called again. False if it failed.
 */
export function raiseSemaphores(pid: number, targets: Parameters<typeof semaphoresIn>[1]): boolean {
  const raise = ({ fd }: Descriptor): boolean => {
    const semaphores = semaphoresIn(pid, targets);
    for (const [address, markers] of semaphores) {
      const value = new Uint16Array(1);
      unlessErrno(["EIO"], () => {
        readSync(fd, value, 0, value.byteLength, address);
        if (value[0] === 0) writeSync(fd, Uint16Array.of(markers.size), 0, value.byteLength, Number(address));
      });
    }
    return semaphores.size > 0;
  };
  return ifReadable(() => closingAfter(new Descriptor(openSync(`/proc/${pid}/mem`, "r+")), raise)) ?? false;
}
