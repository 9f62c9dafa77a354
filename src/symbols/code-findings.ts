/** Keeps what the disassembler has found in a file, by its build id, since a later command would find the same. */
import { gunzipSync, gzipSync } from "node:zlib";
import { keepBytes, keptBytes, withoutFailing } from "../common/cache.ts";
import { VERSION } from "../common/version.ts";
import type { ElfFile } from "./elf.ts";
import { buildIdOf } from "./elf-tables.ts";
import { probedFile } from "./probed-file.ts";

/** Raise it with any change to what is found, or to its form. */
const REVISION = 1;

function nameOf(elf: ElfFile): string {
  const { identity, version } = probedFile(elf.path);
  const buildId = buildIdOf(elf)?.slice(0, 64);
  // Editing a file leaves its build id, and a linker may be told to give every build the same.
  return `${VERSION}.${REVISION}-${buildId ?? identity}-${version}`;
}

export class CodeFindings<Finding> {
  private readonly name: string;
  private readonly known: Record<number, Finding>;

  constructor(
    private readonly directory: () => string,
    private readonly kind: string,
    elf: ElfFile,
  ) {
    this.name = nameOf(elf);
    const kept = keptBytes(directory, kind, this.name);
    // These become the command's code, so they are kept in a form that has a checksum.
    const read = (bytes: Buffer): Record<number, Finding> => JSON.parse(gunzipSync(bytes).toString());
    this.known = (kept && withoutFailing(() => read(kept))) ?? {};
  }

  /** One for each address. `find` is given those that are new, or whose finding no longer `holds`. */
  at(
    addresses: readonly number[],
    find: (addresses: number[]) => Finding[],
    holds = (_: Finding): boolean => true,
  ): Finding[] {
    const { known } = this;
    const missing = addresses.filter((address) => known[address] === undefined || !holds(known[address]));
    if (missing.length > 0) {
      find(missing).forEach((finding, i) => (known[missing[i] ?? 0] = finding));
      keepBytes(this.directory, this.kind, this.name, gzipSync(JSON.stringify(known), { level: 1 }));
    }
    return addresses.map((address) => known[address] as Finding);
  }
}
