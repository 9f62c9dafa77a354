import { FileType } from "../abi/elf.ts";
import { HitctlError } from "../common/errors.ts";
import { withElf, type ElfFile } from "./elf.ts";
import { findBinary, runsHere } from "./find-binary.ts";
import { noSuchMarker, usdtSites } from "./usdt.ts";
import { noSuchFunction } from "./missing-function.ts";
import { functionSites } from "./user-functions.ts";
import type { FoundSites, UserProbe } from "./user-site.ts";

export interface UserTarget extends FoundSites {
  /** Absolute, with no symbolic links but those under /proc that only the kernel can follow. */
  path: string;
}

function sitesIn(elf: ElfFile, probe: UserProbe): FoundSites {
  if (elf.header.type !== FileType.EXEC && elf.header.type !== FileType.DYN) {
    throw new HitctlError("BAD_BINARY", `${probe.path} is neither a program nor a shared library`, {
      hint: "name the file that it is linked into",
    });
  }
  if (!runsHere(elf)) {
    throw new HitctlError("BAD_BINARY", `${probe.path} was built for another kind of processor`, {
      hint: "use a file that was built for this machine",
    });
  }
  return probe.kind === "usdt" ? usdtSites(elf, probe) : functionSites(elf, probe);
}

/** At least one site, or an error that says why there is none. A relative path starts at `directory`. */
export function resolveUserProbe(probe: UserProbe, directory: string): UserTarget {
  const path = findBinary(probe.path, directory);
  return withElf(path, (elf) => {
    const found = sitesIn(elf, probe);
    if (found.sites.length > 0) return { path, ...found };
    throw probe.kind === "usdt" ? noSuchMarker(elf, probe) : noSuchFunction(elf, probe);
  });
}

/** For `list`: no site is not an error, and the only notice is why no match can be counted. A bad file still throws. */
export function listUserProbe(probe: UserProbe, directory: string): UserTarget {
  const path = findBinary(probe.path, directory);
  try {
    return { path, sites: withElf(path, (elf) => sitesIn(elf, probe)).sites, notices: [] };
  } catch (error) {
    if (!(error instanceof HitctlError) || error.code !== "UNSUPPORTED") throw error;
    return { path, sites: [], notices: [error.message] };
  }
}
