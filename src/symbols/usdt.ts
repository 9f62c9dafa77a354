import { FileType, NT_STAPSDT, PF_W, PF_X, SegmentType } from "../abi/elf.ts";
import { HitctlError } from "../common/errors.ts";
import { globMatcher } from "../query/glob.ts";
import { noSuchProbe, type ProbeOf } from "../query/probe.ts";
import { textFromBytes } from "../common/text.ts";
import { pageSize } from "../sys/memory-map.ts";
import { symbolsWithDebug } from "./debug-file.ts";
import type { ElfFile } from "./elf.ts";
import { notesOf } from "./elf-tables.ts";
import { parseUsdtArguments } from "./usdt-arguments.ts";
import type { FoundSites, UserSite } from "./user-site.ts";

interface Marker {
  provider: string;
  name: string;
  address: bigint;
  semaphore: bigint | undefined;
  operands: string;
}

function markersOf(elf: ElfFile): Marker[] {
  const word = elf.layouts.address;
  const actualBase = elf.section(".stapsdt.base")?.addr;
  const markers: Marker[] = [];
  for (const { owner, type, description } of notesOf(elf)) {
    if (owner !== "stapsdt" || type !== NT_STAPSDT) continue;
    const [provider, name, operands] = textFromBytes(description.subarray(3 * word.size)).split("\0", 3);
    if (provider === undefined || name === undefined || operands === undefined) {
      throw elf.damaged("a USDT note is cut short");
    }
    const [noted = 0n, base = 0n, semaphore = 0n] = [0, 1, 2].map((i) => word.read(description, i * word.size));
    // The linker zeroes the address in the note of a function that it discarded.
    if (noted === 0n) continue;
    // A tool that moves a linked file leaves its notes as they were.
    const shift = actualBase === undefined || base === 0n ? 0n : actualBase - base;
    const address = noted + shift;
    markers.push({ provider, name, address, semaphore: semaphore ? semaphore + shift : undefined, operands });
  }
  return markers;
}

/** Null for a name that several symbols have. */
function addressesByName(elf: ElfFile): Map<string, bigint | null> {
  const addresses = new Map<string, bigint | null>();
  for (const { name, address, defined } of symbolsWithDebug(elf).symbols) {
    if (defined) addresses.set(name, addresses.has(name) && addresses.get(name) !== address ? null : address);
  }
  return addresses;
}

/**
 * The kernel raises a semaphore in the first writable mapping of its page of the file. lld and mold let an earlier
 * segment end in that page, and that one is writable until the loader is done with it.
 */
function isShadowed(elf: ElfFile, semaphore: bigint, offset: number): boolean {
  const pageOf = (at: bigint | number): number => Math.floor(Number(at) / pageSize());
  const own = elf.segmentAt(semaphore);
  const earlier = elf.segments.filter(
    ({ type, flags, vaddr }) => type === SegmentType.LOAD && flags & PF_W && vaddr < (own?.vaddr ?? 0n),
  );
  return earlier.some(
    (segment) =>
      pageOf(segment.offset) <= pageOf(offset) &&
      pageOf(offset) <= pageOf(Number(segment.offset) + Number(segment.filesz) - 1),
  );
}

export function usdtSites(elf: ElfFile, probe: ProbeOf<"usdt">): FoundSites {
  const [isProvider, isName] = [globMatcher(probe.provider), globMatcher(probe.name)];
  let addresses: Map<string, bigint | null> | undefined;
  const sites = new Map<string, UserSite>();
  for (const { provider, name: shortName, address, semaphore, operands } of markersOf(elf)) {
    if (!isProvider(provider) || !isName(shortName)) continue;
    const name = `usdt:${probe.path}:${provider}:${shortName}`;
    const offset = elf.fileOffset(address);
    const semaphoreOffset = semaphore === undefined ? undefined : elf.fileOffset(semaphore);
    if (offset === undefined || !((elf.segmentAt(address)?.flags ?? 0) & PF_X)) {
      throw elf.damaged(`the marker ${shortName} lies outside its code`);
    }
    if (semaphore !== undefined && semaphoreOffset === undefined) {
      throw new HitctlError("UNSUPPORTED", `the semaphore of ${name} is not in the file, so the kernel cannot set it`, {
        hint: 'define it with __attribute__((section(".probes")))',
      });
    }
    const parsed = parseUsdtArguments(operands, {
      machine: elf.header.machine,
      address,
      isFixed: elf.header.type === FileType.EXEC,
      addressOf: (symbol) => (addresses ??= addressesByName(elf)).get(symbol) ?? undefined,
    });
    const toSemaphore =
      semaphore && isShadowed(elf, semaphore, semaphoreOffset ?? 0) ? Number(semaphore - address) : undefined;
    sites.set(`${offset} ${name}`, {
      name,
      shortName,
      provider,
      offset,
      semaphoreOffset,
      toSemaphore,
      arguments: parsed,
    });
  }
  return { sites: [...sites.values()], notices: [] };
}

export function noSuchMarker(elf: ElfFile, probe: ProbeOf<"usdt">): HitctlError {
  const markers = markersOf(elf);
  if (markers.length === 0) {
    return new HitctlError("NO_SUCH_PROBE", `${probe.path} has no USDT markers`, {
      hint: `they may be in one of its libraries; hitctl list 'uprobe:${probe.path}:*' shows its functions`,
      subject: probe.text,
    });
  }
  const providers = new Map(markers.map(({ name, provider }) => [name, provider]));
  return noSuchProbe(probe, providers.keys(), (name) => `usdt:${probe.path}:${providers.get(name)}:${name}`);
}
