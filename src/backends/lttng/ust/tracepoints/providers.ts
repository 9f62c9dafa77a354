/** Finds the tracepoints of an ELF file, stripped or not, in the data that it will hand to the tracer. */
import { FileType, SectionType } from "../../../../abi/elf.ts";
import { u32, u64 } from "../../../../abi/layout.ts";
import * as abi from "../../../../abi/ust/provider.ts";
import { NAME_BYTES } from "../../../../abi/ust/structs.ts";
import { integerType, stringType } from "../../../../query/event.ts";
import type { ElfFile, ElfSection } from "../../../../symbols/elf.ts";
import { ElfImage } from "./elf-image.ts";
import { addTracepoint, type Catalog, type Tracepoint, type UstField } from "./tracepoint.ts";

const MAX_FIELDS = 256;
const MAX_TRACEPOINTS = 1 << 16;
const MAX_PROVIDER_MAJOR = 64;

type Description = Omit<UstField, "name">;

const opaque = (description: string): Description => ({ type: { kind: "opaque", description } });
const text = (encoding: number | undefined, otherwise: string): Description =>
  encoding ? { type: stringType, counted: true } : opaque(otherwise);

function describeInteger(image: ElfImage, address: bigint): Description {
  const { size = 0, flags = 0 } = image.read(abi.typeInteger, address) ?? {};
  if (size !== 8 && size !== 16 && size !== 32 && size !== 64) return opaque(`an integer of ${size} bits`);
  return { type: integerType(size, (flags & abi.IntegerFlag.SIGNED) !== 0) };
}

function describeType(image: ElfImage, address: bigint): Description {
  switch (image.read(u32, address)) {
    case abi.TypeKind.INTEGER:
      return describeInteger(image, address);
    case abi.TypeKind.ENUM:
      return describeInteger(image, image.read(abi.typeEnum, address)?.container_type ?? 0n);
    case abi.TypeKind.STRING:
      return { type: stringType };
    case abi.TypeKind.FLOAT:
      return opaque("a float");
    case abi.TypeKind.ARRAY:
      return text(image.read(abi.typeArray, address)?.encoding, "an array");
    case abi.TypeKind.SEQUENCE:
      return text(image.read(abi.typeSequence, address)?.encoding, "a sequence");
    default:
      return opaque("a blob");
  }
}

function readFields(image: ElfImage, address: bigint, count: number): UstField[] | undefined {
  const pointers = count <= MAX_FIELDS ? image.pointers(address, count) : [];
  const fields: UstField[] = [];
  for (const pointer of pointers) {
    const field = image.read(abi.eventField, pointer);
    const name = field && image.identifier(field.name);
    if (!field || !name) return undefined;
    if (!(field.flags & abi.FieldFlag.NOFILTER)) fields.push({ name, ...describeType(image, field.type) });
  }
  return pointers.length === count ? fields : undefined;
}

/** The code that runs at a hit belongs to the tracepoint's class, which may come from another provider. */
function readClass(image: ElfImage, address: bigint): Tracepoint {
  const tracepointClass = image.read(abi.tracepointClass, address);
  if (!tracepointClass) return { hasProvider: true, takesCounterEvents: false };
  const major = image.read(abi.probeDesc, tracepointClass.probe_desc)?.major ?? 0;
  return {
    hasProvider: true,
    fields: readFields(image, tracepointClass.fields, Number(tracepointClass.nr_fields)),
    takesCounterEvents: major >= abi.COUNTING_PROVIDER_MAJOR,
  };
}

/** No symbol marks a provider, so it is recognised by its layout, and by events that point back at it. */
function* providerCandidates(image: ElfImage, section: ElfSection): Generator<bigint> {
  const data = image.contents(section);
  const { size, align, offsets } = abi.probeDesc;
  for (let at = Number(-section.addr & BigInt(align - 1)); at + size <= data.length; at += align) {
    if (data[at] !== size || u32.read(data, at) !== size) continue;
    const major = u32.read(data, at + offsets.major);
    if (major >= abi.OLDEST_PROVIDER_MAJOR && major <= MAX_PROVIDER_MAJOR) yield section.addr + BigInt(at);
  }
}

function* providedEvents(image: ElfImage, address: bigint): Generator<[string, Tracepoint]> {
  const provider = image.read(abi.probeDesc, address);
  const providerName = provider && image.identifier(provider.provider_name);
  if (!provider || !providerName) return;
  const classes = new Map<bigint, Tracepoint>();
  for (let i = 0; i < provider.nr_events; i++) {
    const event = image.read(abi.eventDesc, image.read(u64, provider.event_desc + BigInt(i * u64.size)) ?? 0n);
    const eventName = event?.probe_desc === address && image.identifier(event.event_name);
    if (!event || !eventName) return;
    const tracepoint = classes.get(event.tp_class) ?? readClass(image, event.tp_class);
    classes.set(event.tp_class, tracepoint);
    yield [`${providerName}:${eventName}`, tracepoint];
  }
}

function* firedEvents(image: ElfImage, section: ElfSection): Generator<[string, Tracepoint]> {
  for (const pointer of image.pointers(section.addr, Math.floor(section.size / u64.size))) {
    const site = image.read(abi.tracepoint, pointer);
    const [provider, event] = site ? [site.provider_name, site.event_name].map((name) => image.identifier(name)) : [];
    if (provider && event) yield [`${provider}:${event}`, { hasProvider: false, takesCounterEvents: false }];
  }
}

function registersProviders(elf: ElfFile): boolean {
  const symbols = elf.sectionOfType(SectionType.DYNSYM);
  return symbols !== undefined && elf.data(elf.linked(symbols)).includes("lttng_ust_probe_register\0");
}

function* eventsOf(elf: ElfFile): Generator<[string, Tracepoint]> {
  const sites = elf.section(abi.CALL_SITE_SECTION);
  const provides = registersProviders(elf);
  if (elf.bits !== 64 || (!sites && !provides)) return;
  const image = new ElfImage(elf);
  if (sites) yield* firedEvents(image, sites);
  // Data that holds pointers is read-only in the file only where it needs no relocation.
  const mayHoldProviders = elf.header.type === FileType.EXEC ? /^\.(ro)?data/ : /^\.data/;
  for (const section of provides ? elf.sections : []) {
    if (!mayHoldProviders.test(section.name)) continue;
    for (const address of providerCandidates(image, section)) yield* providedEvents(image, address);
  }
}

export function tracepointsOf(elf: ElfFile): Catalog {
  const catalog: Catalog = new Map();
  let count = 0;
  for (const [name, tracepoint] of eventsOf(elf)) {
    if (++count > 2 * MAX_TRACEPOINTS) throw elf.damaged(`it describes more than ${MAX_TRACEPOINTS} tracepoints`);
    if (Buffer.byteLength(name) < NAME_BYTES) addTracepoint(catalog, name, tracepoint);
  }
  return catalog;
}
