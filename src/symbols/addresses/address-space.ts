import { lastAtOrBelow, type Address } from "./function-table.ts";

export interface Region<Content> {
  start: Address;
  end: Address;
  /** An address plus `shift` is the offset in the file. */
  shift: number;
  content: Content;
}

/** A process's executable file mappings at one moment. A space never changes, so a child can share its parent's. */
export class AddressSpace<Content> {
  private readonly starts: Address[];

  constructor(readonly regions: readonly Region<Content>[] = []) {
    this.starts = regions.map(({ start }) => start);
  }

  /** The new mapping replaces whatever it overlaps. */
  with(added: Region<Content>): AddressSpace<Content> {
    return this.replacing(added.start, added.end, [added]);
  }

  without(start: Address, end: Address): AddressSpace<Content> {
    const last = this.regions[lastAtOrBelow(this.starts, end - 1)];
    return last && last.end > start ? this.replacing(start, end, []) : this;
  }

  find(address: Address): Region<Content> | undefined {
    const index = lastAtOrBelow(this.starts, address);
    const region = index < 0 ? undefined : this.regions[index];
    return region && address < region.end ? region : undefined;
  }

  private replacing(start: Address, end: Address, added: Region<Content>[]): AddressSpace<Content> {
    const before = this.regions
      .filter((region) => region.start < start)
      .map((region) => (region.end > start ? { ...region, end: start } : region));
    const after = this.regions
      .filter((region) => region.end > end)
      .map((region) => (region.start < end ? { ...region, start: end } : region));
    return new AddressSpace([...before, ...added, ...after]);
  }
}
