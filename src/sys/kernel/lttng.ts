/** The descriptors of the LTTng kernel tracer, and those of its requests whose arguments hold pointers. */
import { readSync } from "node:fs";
import type { IoctlRequest } from "../../abi/ioctl.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { Descriptor } from "../descriptor.ts";
import { call, addressOf } from "../ffi.ts";
import { ioctl } from "../portable.ts";
import { F_SETFD, FD_CLOEXEC, F_SETFL, O_NONBLOCK, pollfd, POLLIN, POLLPRI } from "../../abi/linux.ts";
import { extensible } from "../../abi/lttng/counter-structs.ts";
import type { Dialect } from "../../abi/lttng/dialects.ts";
import { KeyType, CounterConfFlag } from "../../abi/lttng/enums.ts";
import { extensibleRequests } from "../../abi/lttng/requests.ts";
import { encodeValue, u64, untilNul } from "../../abi/layout.ts";
import { SYM_NAME_LEN } from "../../abi/lttng/structs.ts";

/** One of the tracer's objects: its control file, a session, group, channel, counter, event or stream. */
export interface Handle {
  readonly fd: number;
  /** Throws a SystemError. */
  send(request: IoctlRequest, argument?: Uint8Array): void;
  /** Sends a request whose answer is a new object. */
  open(request: IoctlRequest, argument?: Uint8Array): Handle;
  close(): void;
}

export class KernelHandle extends Descriptor implements Handle {
  send(request: IoctlRequest, argument?: Uint8Array): void {
    ioctl(this.fd, request.number, argument);
  }

  open(request: IoctlRequest, argument?: Uint8Array): Handle {
    const handle = new KernelHandle(ioctl(this.fd, request.number, argument));
    // The tracer leaves this flag off, and a child that inherited the descriptor would keep its probes attached.
    call("fcntl", handle.fd, F_SETFD, FD_CLOEXEC);
    return handle;
  }
}

/** The text of a list that a request opens. Its reads are short, so only an empty one marks the end. */
export const readList = (parent: Handle, request: IoctlRequest): string =>
  closingAfter(parent.open(request), ({ fd }) => {
    const chunk = Buffer.alloc(65536);
    let text = "";
    for (let size; (size = readSync(fd, chunk)) > 0;) text += chunk.toString("latin1", 0, size);
    return text;
  });

export const setNonBlocking = ({ fd }: Handle): void => void call("fcntl", fd, F_SETFL, O_NONBLOCK);

/** Those that have something to read now. A full buffer reports POLLPRI alone. */
export function readyDescriptors(descriptors: number[]): Set<number> {
  const table = Buffer.alloc(descriptors.length * pollfd.size);
  descriptors.forEach((fd, i) => pollfd.write(table, i * pollfd.size, { fd, events: POLLIN | POLLPRI }));
  call("poll", table, descriptors.length, 0);
  return new Set(descriptors.filter((_, i) => pollfd.read(table, i * pollfd.size).revents !== 0));
}

const { counter_conf, counter_dimension, counter_map_descriptor } = extensible;

/** A counter of 64-bit values with room for `size` keys, in which equal keys count a hit once. */
export function openSessionCounter(session: Handle, { arithmetic, bitness }: Dialect, size: number): Handle {
  const dimension = counter_dimension.encode({ key_type: KeyType.KEY_TYPE_TOKENS, size });
  const configuration = counter_conf.encode({
    len: counter_conf.size,
    flags: CounterConfFlag.COUNTER_CONF_FLAG_COALESCE_HITS,
    arithmetic: arithmetic.COUNTER_ARITHMETIC_MODULAR,
    bitness: bitness.COUNTER_BITNESS_64,
    dimension_array: { number_dimensions: 1, elem_len: counter_dimension.size, ptr: addressOf(dimension) },
  });
  return session.open(extensibleRequests.COUNTER, configuration);
}

/** The index that each key has been given in the counter of a session that has started. */
export function readCounterIndexes(counter: Handle): Map<string, number> {
  const [count, index, key] = [encodeValue(u64, 0), encodeValue(u64, 0), Buffer.alloc(SYM_NAME_LEN)];
  counter.send(extensibleRequests.COUNTER_MAP_NR_DESCRIPTORS, count);
  const indexes = new Map<string, number>();
  for (let descriptor = u64.read(count, 0) - 1n; descriptor >= 0n; descriptor--) {
    const argument = counter_map_descriptor.encode({
      len: counter_map_descriptor.size,
      descriptor_index: descriptor,
      key_string: addressOf(key),
      key_string_len: key.length,
      array_indexes: addressOf(index),
      array_indexes_len: 1,
    });
    counter.send(extensibleRequests.COUNTER_MAP_DESCRIPTOR, argument);
    indexes.set(untilNul(key).toString(), Number(u64.read(index, 0)));
  }
  return indexes;
}
