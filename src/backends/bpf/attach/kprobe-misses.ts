/**
 * The kernel counts the hits that a kprobe misses, and the calls that a kretprobe has no room to follow, but a link
 * reports them only from Linux 6.7. Before that a program, run on request, reads them behind the link's descriptor.
 */
import { LinkType, linkInfo } from "../../../abi/bpf.ts";
import { assemble } from "../../../abi/bpf-assembler.ts";
import { add, call, exit, jumpIf, Label, load, loadMapValue } from "../../../abi/bpf-instructions.ts";
import { type Listing, mov, mul, store } from "../../../abi/bpf-instructions.ts";
import { BtfKind } from "../../../abi/btf.ts";
import { u64 } from "../../../abi/layout.ts";
import { Cleanup } from "../../../common/cleanup.ts";
import { errnoOf } from "../../../common/errors.ts";
import { BpfMap, type BpfObject, loadProgram, runProgram, u32Bytes } from "../../../sys/kernel/bpf.ts";
import { perfTypeOf } from "../../../sys/kernel/bpf-links.ts";
import { kernelTypes } from "../kernel.ts";

const ADDRESS = "r6";
const CONTEXT = "r7";
const TOTAL = "r8";
const SLOT = -8;

class NoSuchMember extends Error {}

/** The sum of the offsets of members, each given as STRUCT.MEMBER. */
function offsetOf(...paths: string[]): number {
  const btf = kernelTypes();
  return paths.reduce((sum, path) => {
    const [struct = "", member = ""] = path.split(".");
    const offset = btf.memberOffset(btf.find(BtfKind.STRUCT, struct) ?? 0, member);
    if (offset === undefined) throw new NoSuchMember(path);
    return sum + offset;
  }, 0);
}

/** Takes a link's descriptor and id. It returns 1 once it has put the link's misses in `output`. */
function readerCode(linkType: number, output: BpfMap): Listing {
  const [done, failed] = [new Label(), new Label()];
  const read = (width: 4 | 8, offset: number): Listing => [
    [mov("r1", "r10"), add("r1", SLOT), mov("r2", width), mov("r3", ADDRESS), add("r3", offset)],
    [call("probe_read_kernel"), jumpIf("r0", "!=", 0, failed), load(width, "r0", "r10", SLOT)],
  ];
  const follow = (offset: number): Listing => [read(8, offset), mov(ADDRESS, "r0")];
  const followEach = (...paths: string[]): Listing => paths.map((path) => follow(offsetOf(path)));
  const count = (width: 4 | 8, ...paths: string[]): Listing => [read(width, offsetOf(...paths)), add(TOTAL, "r0")];
  const ofPerfEvent = (): Listing => [
    followEach("bpf_perf_link.perf_file", "file.private_data"),
    [read(4, offsetOf("perf_event.attr", "perf_event_attr.type")), jumpIf("r0", "!=", perfTypeOf("kprobe"), done)],
    followEach("perf_event.tp_event"),
    // The event's call lies within a struct that lists its one probe, by a node that lies within the probe.
    follow(offsetOf("trace_probe_event.probes") - offsetOf("trace_probe_event.call")),
    add(ADDRESS, offsetOf("trace_kprobe.rp") - offsetOf("trace_kprobe.tp", "trace_probe.list")),
    [count(8, "kretprobe.kp", "kprobe.nmissed"), count(4, "kretprobe.nmissed")],
  ];
  return [
    [mov(CONTEXT, "r1"), mov(TOTAL, 0), call("get_current_task"), mov(ADDRESS, "r0")],
    followEach("task_struct.files", "files_struct.fdt", "fdtable.fd"),
    [load(8, "r1", CONTEXT, 0), mul("r1", u64.size), add(ADDRESS, "r1"), follow(0), followEach("file.private_data")],
    [read(4, offsetOf("bpf_link.id")), load(8, "r1", CONTEXT, u64.size), jumpIf("r0", "!=", "r1", failed)],
    linkType === LinkType.KPROBE_MULTI ? count(8, "bpf_kprobe_multi_link.fp", "fprobe.nmissed") : ofPerfEvent(),
    [done, loadMapValue("r1", output), store(8, "r1", 0, TOTAL), mov("r0", 1), exit()],
    [failed, mov("r0", 0), exit()],
  ];
}

interface Reader {
  program: BpfObject;
  output: BpfMap;
}

/** Undefined if the kernel's structs are not as expected, or this process may not read them. */
function loadReader(linkType: number): Reader | undefined {
  const cleanup = new Cleanup();
  try {
    const output = cleanup.own(BpfMap.create({ type: "ARRAY", name: "misses", valueSize: u64.size, entries: 1 }));
    const code = assemble(readerCode(linkType, output));
    return { output, program: loadProgram("misses", { type: "RAW_TRACEPOINT" }, code) };
  } catch (error) {
    cleanup.close();
    if (error instanceof NoSuchMember || ["EPERM", "EACCES", "EINVAL"].includes(errnoOf(error) ?? "")) return undefined;
    throw error;
  }
}

/** By the type of link. They are attached to nothing, and last as long as this process. */
const readers = new Map<number, Reader | undefined>();

/** Undefined if they cannot be read. A link that has no kprobe or kretprobe gives 0. */
export function peekAtMisses(link: BpfObject): bigint | undefined {
  const { type, id } = link.info(linkInfo);
  if (type !== LinkType.PERF_EVENT && type !== LinkType.KPROBE_MULTI) return 0n;
  if (!readers.has(type)) readers.set(type, loadReader(type));
  const reader = readers.get(type);
  if (!reader || runProgram(reader.program, [BigInt(link.fd), BigInt(id)]) !== 1) return undefined;
  const value = Buffer.alloc(u64.size);
  reader.output.lookup(u32Bytes(0), value);
  return value.readBigUInt64LE();
}
