/** bpf(2): maps, programs, links and their pins. Failures are SystemErrors. */
import * as abi from "../../abi/bpf.ts";
import { INSTRUCTION_SIZE, type Assembled } from "../../abi/bpf-instructions.ts";
import { routineTypes, taskStorageTypes } from "../../abi/btf.ts";
import { encodeValue, u32, untilNul, type InputOf, type Members, type Struct } from "../../abi/layout.ts";
import { errnoOf, unlessErrno } from "../../common/errors.ts";
import { Descriptor } from "../descriptor.ts";
import { addressOf, cString, syscall } from "../ffi.ts";
import { closingAfter } from "../../common/cleanup.ts";

const MAX_ATTEMPTS = 5;

/**
 * A command that fails with EAGAIN has done nothing, and is made again. The verifier gives up when a signal arrives,
 * and of two that store a task's first value at the same moment, in whichever maps, one is turned away.
 */
export function bpf(command: keyof typeof abi.BpfCommand, attr: Buffer): number {
  const attempt = (): number => syscall("bpf", abi.BpfCommand[command], attr, attr.length);
  for (let attempts = 1; ; attempts++) {
    const result = unlessErrno(attempts < MAX_ATTEMPTS ? ["EAGAIN"] : [], attempt);
    if (result !== undefined) return result;
  }
}

const openPin = (path: string): number => bpf("OBJ_GET", abi.objectAttr.encode({ pathname: addressOf(cString(path)) }));

export class BpfObject extends Descriptor {
  static open(path: string): BpfObject {
    return new BpfObject(openPin(path));
  }

  pin(path: string): void {
    bpf("OBJ_PIN", abi.objectAttr.encode({ pathname: addressOf(cString(path)), bpf_fd: this.fd }));
  }

  /** Members that this kernel does not know read as 0. `buffers` are the members that say where it may write more. */
  info<M extends Members>(
    layout: Struct<M>,
    buffers?: Parameters<Struct<M>["encode"]>[0],
  ): ReturnType<Struct<M>["decode"]> {
    const info = layout.encode(buffers);
    bpf("OBJ_GET_INFO_BY_FD", abi.infoAttr.encode({ bpf_fd: this.fd, info_len: info.length, info: addressOf(info) }));
    return layout.decode(info);
  }
}

/** Runs `action` on an object, if there is one, and closes that. */
export const using = <O extends { close(): void }, T>(object: O | undefined, action: (object: O) => T): T | undefined =>
  object && closingAfter(object, action);

export interface MapSpec {
  type: Exclude<keyof typeof abi.MapType, "TASK_STORAGE">;
  /** At most 8 characters; bpftool shows it after "hitctl_". */
  name: string;
  keySize?: number;
  valueSize: number;
  entries: number;
  mmapable?: boolean;
  /** A hash map that takes memory only for the entries that it has. */
  grows?: boolean;
  inner?: BpfMap;
}

export const u32Bytes = (value: number): Buffer => encodeValue(u32, value);

const BATCH_BYTES = 1 << 20;
/** A batch must have room for a whole hash bucket. */
const MIN_BATCH_ENTRIES = 64;
const MAX_STALLED_UPDATES = 1000;

export class BpfMap extends BpfObject {
  static override open(path: string): BpfMap {
    return new BpfMap(openPin(path));
  }

  /** It takes CAP_SYS_ADMIN. */
  static withId(id: number): BpfMap {
    return new BpfMap(bpf("MAP_GET_FD_BY_ID", abi.nextIdAttr.encode({ start_id: id })));
  }

  private static fromAttr(name: string, attr: InputOf<typeof abi.mapCreateAttr>): BpfMap {
    return new BpfMap(bpf("MAP_CREATE", abi.mapCreateAttr.encode({ ...attr, map_name: `hitctl_${name}` })));
  }

  static create(spec: MapSpec): BpfMap {
    return BpfMap.fromAttr(spec.name, {
      map_type: abi.MapType[spec.type],
      key_size: spec.keySize ?? 4,
      value_size: spec.valueSize,
      max_entries: spec.entries,
      map_flags: (spec.mmapable ? abi.MapFlag.MMAPABLE : 0) | (spec.grows ? abi.MapFlag.NO_PREALLOC : 0),
      inner_map_fd: spec.inner?.fd,
    });
  }

  /** A value for each task, which dies with it. From user space its key is a pidfd. */
  static taskStorage(name: string, valueSize: number): BpfMap {
    return closingAfter(loadTypes(taskStorageTypes(valueSize)), (types) =>
      BpfMap.fromAttr(name, {
        map_type: abi.MapType.TASK_STORAGE,
        key_size: 4,
        value_size: valueSize,
        map_flags: abi.MapFlag.NO_PREALLOC,
        btf_fd: types.fd,
        btf_key_type_id: 1,
        btf_value_type_id: 2,
      }),
    );
  }

  private element(key: Uint8Array, value?: Uint8Array): Buffer {
    return abi.mapElementAttr.encode({ map_fd: this.fd, key: addressOf(key), value: value && addressOf(value) });
  }

  /** Fills `value`; false if there is no such key. */
  lookup(key: Uint8Array, value: Uint8Array): boolean {
    return unlessErrno(["ENOENT"], () => bpf("MAP_LOOKUP_ELEM", this.element(key, value))) !== undefined;
  }

  update(key: Uint8Array, value: Uint8Array): void {
    bpf("MAP_UPDATE_ELEM", this.element(key, value));
  }

  /** Stores `count` keys and values that lie end to end. A map that grows may need a moment to find more memory. */
  updateAll(keys: Buffer, values: Buffer, count: number): void {
    for (let done = 0, failures = 0; done < count;) {
      const rest = (all: Buffer): bigint => addressOf(all.subarray(Math.floor(all.length / count) * done));
      const attr = abi.mapBatchAttr.encode({
        map_fd: this.fd,
        keys: rest(keys),
        values: rest(values),
        count: count - done,
      });
      unlessErrno(++failures < MAX_STALLED_UPDATES ? ["ENOMEM"] : [], () => bpf("MAP_UPDATE_BATCH", attr));
      const stored = abi.mapBatchAttr.decode(attr).count;
      [done, failures] = [done + stored, stored > 0 ? 0 : failures];
    }
  }

  delete(key: Uint8Array): void {
    unlessErrno(["ENOENT"], () => bpf("MAP_DELETE_ELEM", this.element(key)));
  }

  /** Deletes `count` keys that lie end to end, and that all exist. */
  deleteAll(keys: Buffer, count: number): void {
    if (count > 0) bpf("MAP_DELETE_BATCH", abi.mapBatchAttr.encode({ map_fd: this.fd, keys: addressOf(keys), count }));
  }

  /** Walks a hash map. Most maps hold few keys, so batches start small. One may reuse the buffers of the one before. */
  *batches(keySize: number, valueSize: number): Generator<{ keys: Buffer; values: Buffer; count: number }> {
    const most = Math.max(MIN_BATCH_ENTRIES, Math.floor(BATCH_BYTES / (keySize + valueSize)));
    let [capacity, keys, values] = [0, Buffer.alloc(0), Buffer.alloc(0)];
    const position = Buffer.alloc(8);
    for (let first = true, more = true; more; first = false) {
      if (capacity < most) {
        capacity = Math.min(most, Math.max(MIN_BATCH_ENTRIES, capacity * 8));
        [keys, values] = [Buffer.alloc(capacity * keySize), Buffer.alloc(capacity * valueSize)];
      }
      const attr = abi.mapBatchAttr.encode({
        in_batch: first ? 0 : addressOf(position),
        out_batch: addressOf(position),
        keys: addressOf(keys),
        values: addressOf(values),
        count: capacity,
        map_fd: this.fd,
      });
      more = unlessErrno(["ENOENT"], () => bpf("MAP_LOOKUP_BATCH", attr)) !== undefined;
      yield { keys, values, count: abi.mapBatchAttr.decode(attr).count };
    }
  }
}

export interface ProgramKind {
  type: keyof typeof abi.ProgramType;
  attachType?: keyof typeof abi.AttachType;
  btfId?: number;
}

const loadTypes = (types: Buffer): Descriptor =>
  new Descriptor(bpf("BTF_LOAD", abi.btfLoadAttr.encode({ btf: addressOf(types), btf_size: types.length })));

export class VerifierError extends Error {
  constructor(
    readonly code: string,
    readonly log: string,
  ) {
    super(`the verifier rejected a program with ${code}`);
  }
}

const LOG_BYTES = 16 << 20;
const VERIFIER_ERRNOS = ["EACCES", "EINVAL", "E2BIG", "EFAULT", "ENOTSUPP"];

/** A slot and a type's id. */
const FUNCTION_INFO_BYTES = 8;

export function loadProgram(name: string, kind: ProgramKind, { code, routines }: Assembled): BpfObject {
  if (!routines.some(({ global }) => global)) return loadCode(name, kind, code);
  const { types, functions } = routineTypes(`hitctl_${name}`, routines);
  return closingAfter(loadTypes(types), ({ fd }) => loadCode(name, kind, code, { fd, functions }));
}

function loadCode(
  name: string,
  kind: ProgramKind,
  code: Buffer,
  described?: { fd: number; functions: Uint32Array },
): BpfObject {
  const attempt = (log?: Buffer): BpfObject => {
    const attr = abi.programLoadAttr.encode({
      prog_type: abi.ProgramType[kind.type],
      insn_cnt: code.length / INSTRUCTION_SIZE,
      insns: addressOf(code),
      // The helpers that read memory are offered only to programs under a GPL-compatible licence.
      license: addressOf(cString("Dual MIT/GPL")),
      prog_name: `hitctl_${name}`,
      expected_attach_type: kind.attachType && abi.AttachType[kind.attachType],
      attach_btf_id: kind.btfId,
      ...(described && {
        prog_btf_fd: described.fd,
        func_info_rec_size: FUNCTION_INFO_BYTES,
        func_info: addressOf(new Uint8Array(described.functions.buffer)),
        func_info_cnt: described.functions.byteLength / FUNCTION_INFO_BYTES,
      }),
      ...(log && { log_level: 1, log_size: log.length, log_buf: addressOf(log) }),
    });
    return new BpfObject(bpf("PROG_LOAD", attr));
  };
  try {
    return attempt();
  } catch (error) {
    const errno = errnoOf(error) ?? "";
    if (!VERIFIER_ERRNOS.includes(errno)) throw error;
    const log = Buffer.alloc(LOG_BYTES);
    if (errno !== "E2BIG") unlessErrno([errno, "ENOSPC"], () => attempt(log))?.close();
    throw new VerifierError(errno, untilNul(log).toString());
  }
}

export const MAX_MAPS_OF_A_PROGRAM = 64;

export function mapIdsOf(program: BpfObject): number[] {
  const ids = new Uint32Array(MAX_MAPS_OF_A_PROGRAM);
  const buffer = { nr_map_ids: ids.length, map_ids: addressOf(new Uint8Array(ids.buffer)) };
  return [...ids.subarray(0, program.info(abi.programInfo, buffer).nr_map_ids)];
}

/** Runs a raw tracepoint program once, in this thread, and gives its result. */
export function runProgram(program: BpfObject, args: readonly bigint[]): number {
  const context = Buffer.from(BigUint64Array.from(args).buffer);
  const attr = abi.testRunAttr.encode({ prog_fd: program.fd, ctx_size_in: context.length, ctx_in: addressOf(context) });
  bpf("PROG_TEST_RUN", attr);
  return abi.testRunAttr.decode(attr).retval;
}

/** Whether the kernel still has this link or map; undefined without CAP_SYS_ADMIN. */
export function objectExists(kind: "LINK" | "MAP", id: number): boolean | undefined {
  const attr = abi.nextIdAttr.encode({ start_id: id - 1 });
  return unlessErrno(["EPERM"], () => {
    const found = unlessErrno(["ENOENT"], () => bpf(`${kind}_GET_NEXT_ID`, attr)) !== undefined;
    return found && abi.nextIdAttr.decode(attr).next_id === id;
  });
}
