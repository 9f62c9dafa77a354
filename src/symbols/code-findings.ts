/** Keeps what the disassembler has found in a file, by its build id, since a later command would find the same. */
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
  // Stripping or editing a file leaves its build id, but seldom its size.
  return `${VERSION}.${REVISION}-${buildId ? `${buildId}-${version.split(":")[0]}` : `${identity}-${version}`}`;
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
    this.known = (kept && withoutFailing(() => JSON.parse(kept.toString()) as Record<number, Finding>)) ?? {};
  }

  /** One for each address. `find` is given those that are new. */
  at(addresses: readonly number[], find: (addresses: number[]) => Finding[]): Finding[] {
    const { known } = this;
    const missing = addresses.filter((address) => known[address] === undefined);
    if (missing.length > 0) {
      find(missing).forEach((finding, i) => (known[missing[i] ?? 0] = finding));
      keepBytes(this.directory, this.kind, this.name, Buffer.from(JSON.stringify(known)));
    }
    return addresses.map((address) => known[address] as Finding);
  }
}
