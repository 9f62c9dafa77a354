/** From an address in Go code to its places in the source, by the table that its runtime has even without DWARF. */
import { FuncMember, inliningLayouts } from "../../abi/go.ts";
import { lastAtOrBelow } from "../addresses/function-table.ts";
import type { SourcePlace } from "../dwarf/source-lines.ts";
import type { ElfFile } from "../elf.ts";
import { ifReadable } from "../input-file.ts";
import { InlinedCalls } from "./inlined.ts";
import { goFunctionsOf, type GoFunctions } from "./pclntab.ts";

/** It stays usable after the file is closed. */
export class GoLines {
  private constructor(
    private readonly functions: GoFunctions,
    private readonly calls: InlinedCalls,
  ) {}

  /** Undefined if the file has no table that can be read, or one in which inlined code cannot be told apart. */
  static of(elf: ElfFile): GoLines | undefined {
    const functions = ifReadable(() => goFunctionsOf(elf));
    const layout = functions && inliningLayouts.get(functions.magic);
    return layout && new GoLines(functions, new InlinedCalls(elf, functions, layout));
  }

  /** Innermost first. None unless all can be read, since an inlined call's line is not that of the function. */
  placesAt(address: number): SourcePlace[] {
    const { starts, count } = this.functions;
    const index = lastAtOrBelow(starts, address);
    if (index < 0 || index >= count) return [];
    return ifReadable(() => this.placesIn(index, address - (starts[index] ?? 0))) ?? [];
  }

  private placesIn(index: number, offset: number): SourcePlace[] {
    const { functions } = this;
    const calls = this.calls.at(index, offset);
    const places: SourcePlace[] = [];
    for (const at of [offset, ...calls.map(({ site }) => site)]) {
      const file = functions.valueAt(index, FuncMember.pcfile, at) ?? -1;
      const line = functions.valueAt(index, FuncMember.pcln, at) ?? -1;
      if (file < 0 || line < 0 || !Number.isSafeInteger(line)) return [];
      const call = calls[places.length];
      places.push({ ...(call && { inlined: call.name }), file: functions.pathOf(index, file), line });
    }
    return places;
  }
}
