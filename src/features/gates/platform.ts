/** What a baseline records of its machine, since another makes other system calls. */
import { machine, release, type } from "node:os";

export const platformFields = ["arch", "libc", "kernel"] as const;
export type Platform = Partial<Record<(typeof platformFields)[number], string>>;

export interface PlatformChange {
  name: keyof Platform;
  baseline: string;
  now: string;
}

export function thisPlatform(): Platform {
  const { header, sharedObjects } = process.report.getReport() as {
    header: { glibcVersionRuntime?: string };
    sharedObjects: string[];
  };
  const musl = sharedObjects.some((path) => path.includes("ld-musl")) ? "musl" : undefined;
  const libc = header.glibcVersionRuntime === undefined ? musl : `glibc ${header.glibcVersionRuntime}`;
  return { arch: machine(), libc, kernel: `${type()} ${release()}` };
}

/** What only one side records is no change. */
export const platformChanges = (saved: Platform, current: Platform): PlatformChange[] =>
  platformFields.flatMap((name) => {
    const [baseline, now] = [saved[name], current[name]];
    return baseline === undefined || now === undefined || baseline === now ? [] : { name, baseline, now };
  });
