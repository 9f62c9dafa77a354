/** The code that some processes have mapped, for unwinding their stacks here. */
import type { UnwindRegisters } from "../../abi/unwind-registers.ts";
import { codeMappings } from "../../sys/proc.ts";
import { framePointerRule, UNKNOWN, type Rule } from "../unwind/rule.ts";
import type { AddressSpace, Region } from "./address-space.ts";
import type { CodeFile } from "./code-file.ts";
import { toAddress } from "./function-table.ts";
import { isFilePath, mappingRecord, openMapping, pathOf, type Mapping, type MappingRecord } from "./mapped-file.ts";

/** One file, or all the memory of one kind that has none. Every process that maps it shares this. */
export interface MappedCode {
  /** Of its first mapping. */
  record: MappingRecord;
  /** Whether a JIT compiler may have written it. Otherwise it is a file's or the kernel's. */
  isJit: boolean;
  /** Undefined for what has no file, or none that is in reach. */
  file: CodeFile | undefined;
}

export type CodeSpace = AddressSpace<MappedCode>;

/** The kernel's own code, where a frame pointer would mislead. */
const isKernels = (path: string): boolean => /^\[(?!anon|heap|stack)/.test(path);

/** What the kernel's records call memory that has no file. */
const ANONYMOUS = "//anon";

/** Of a process that runs now. */
export const runningMappings = (pid: number): Mapping[] =>
  codeMappings(pid).map(({ start, end, offset, path, device, inode }) => ({
    ...{ pid, start, length: end - start, offset, device, inode: BigInt(inode) },
    path: Buffer.from(path || ANONYMOUS, "latin1"),
  }));

/** Opens each file once, and holds it open. */
export class ProcessCode {
  readonly all: MappedCode[] = [];
  /** How many times a file has been opened. */
  openings = 0;
  private readonly known = new Map<string, MappedCode>();
  private readonly byFramePointer: Rule;

  constructor(registers: UnwindRegisters | undefined) {
    this.byFramePointer = registers ? framePointerRule(registers) : UNKNOWN;
  }

  /** The sooner after the mapping this is called, the likelier is its file still in reach. */
  codeOf(mapping: Mapping): MappedCode {
    const path = pathOf(mapping);
    const key = `${mapping.buildId ?? (isFilePath(path) ? `${mapping.device} ${mapping.inode}` : mapping.start >= 2 ** 32)} ${path}`;
    const known = this.known.get(key);
    // An inode that is held open is given to no other file, but it may be written anew.
    if (known?.file && !known.file.hasChanged()) return known;
    const { file, identity } = openMapping(mapping);
    if (file) this.openings++;
    const isJit = file ? !file.isElf : !isKernels(path) && (!isFilePath(path) || path.startsWith("/memfd:"));
    const code = { record: mappingRecord(mapping, identity), isJit, file };
    if (known && !known.file && (mapping.buildId ?? !file)) return Object.assign(known, code);
    this.known.set(key, code);
    this.all.push(code);
    return code;
  }

  /** Closes the files that none of these spaces has, so that they can be deleted or unmounted. `last` may read each. */
  release(spaces: Iterable<CodeSpace>, last?: (code: MappedCode) => void): void {
    const mapped = new Set([...new Set(spaces)].flatMap(({ regions }) => regions.map(({ content }) => content)));
    for (const code of this.all) {
      if (!code.file || mapped.has(code)) continue;
      last?.(code);
      code.file.close();
      code.file = undefined;
    }
  }

  regionOf(mapping: Mapping): Region<MappedCode> {
    const start = toAddress(mapping.start);
    const [end, shift] = [start + Number(mapping.length), Number(mapping.offset) - start];
    return { start, end, shift, content: this.codeOf(mapping) };
  }

  ruleAt(space: CodeSpace, address: number): Rule | undefined {
    const region = space.find(address);
    if (!region) return undefined;
    const { isJit, file } = region.content;
    return isJit ? this.byFramePointer : (file?.unwindTable()?.ruleAt(address + region.shift) ?? UNKNOWN);
  }
}
