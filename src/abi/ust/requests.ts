/** The daemon's commands, framed for each protocol. `File` is whatever stands for a descriptor. */
import { chars, encodeValue, u32, u64 } from "../layout.ts";
import type { Bytecode } from "../lttng/bytecode.ts";
import * as ust from "./structs.ts";
import { Command, type Protocol } from "./structs.ts";

/** Bytes that are sent in one message, with the descriptor that travels on them. */
export interface Piece<File> {
  data: Buffer;
  file?: File;
}

export interface Request<File = never> {
  handle: number;
  command: number;
  pieces: Piece<File>[];
  /** Protocols 9 and 10 acknowledge some headers before they answer. */
  replies: 1 | 2;
}

export interface EventSpec {
  /** `provider:event`, where `*` is the one wildcard. */
  pattern: string;
  token: number;
}

interface Body<File> {
  /** What protocols 9 and 10 carry inside the header. */
  inline?: Buffer;
  payload?: Buffer;
  file?: File;
}

const acknowledged: ReadonlySet<number> = new Set([
  Command.EVENT_NOTIFIER_GROUP_CREATE,
  Command.EVENT_NOTIFIER_CREATE,
  Command.CAPTURE,
  Command.OLD_COUNTER,
  Command.COUNTER,
  Command.OLD_COUNTER_CPU,
  Command.COUNTER_CPU,
]);

/** As many as keep a command under the tracer's 4096 bytes. */
export const MAX_EXCLUSIONS = 15;

/** The key `provider:event`. */
function eventNameKey(): Buffer {
  const part = (type: number): Buffer => ust.keyToken.encode({ len: ust.keyToken.size, type });
  const colon = Buffer.from(":\0");
  return Buffer.concat([
    ust.keyDimension.encode({ len: ust.keyDimension.size, nr_key_tokens: 3 }),
    part(ust.KeyToken.PROVIDER_NAME),
    ust.keyTokenString.encode({ len: ust.keyTokenString.size, type: ust.KeyToken.STRING, string_len: colon.length }),
    colon,
    part(ust.KeyToken.EVENT_NAME),
  ]);
}

export class Requests<File> {
  constructor(private readonly protocol: Protocol) {}

  private frame(handle: number, command: number, { inline, payload, file }: Body<File>): Request<File> {
    const carrier = (): Buffer => Buffer.alloc(1);
    if (this.protocol < 11) {
      const pieces: Piece<File>[] = [{ data: ust.legacyRequest.encode({ handle, cmd: command, data: inline }) }];
      if (payload) pieces.push({ data: payload });
      if (file !== undefined) pieces.push({ data: carrier(), file });
      return { handle, command, pieces, replies: acknowledged.has(command) ? 2 : 1 };
    }
    const data = payload ?? (file === undefined ? undefined : carrier());
    const sizes = { payload_size: data?.length, ancillary_size: file === undefined ? 0 : u32.size };
    const header = { data: ust.request.encode({ handle, cmd: command, ...sizes }) };
    return { handle, command, pieces: data ? [header, { data, file }] : [header], replies: 1 };
  }

  private sized(handle: number, command: number, payload: Buffer, file?: File): Request<File> {
    return this.frame(handle, command, { inline: encodeValue(u32, payload.length), payload, file });
  }

  private headed(handle: number, command: number, header: Buffer, rest: Buffer): Request<File> {
    if (this.protocol < 11) return this.frame(handle, command, { inline: header, payload: rest });
    return this.frame(handle, command, { payload: Buffer.concat([header, rest]) });
  }

  plain(command: number, handle: number = ust.ROOT_HANDLE): Request<File> {
    return this.frame(handle, command, {});
  }

  notifierGroup(pipe: File): Request<File> {
    return this.frame(ust.ROOT_HANDLE, Command.EVENT_NOTIFIER_GROUP_CREATE, { file: pipe });
  }

  /** A session's counter, or a notifier group's error counter: per CPU, modular, 64 bits. */
  counter(parent: number, slots: number): Request<File> {
    const common = { bitness: ust.BITNESS_64, number_dimensions: 1 };
    if (this.protocol === 9) {
      const payload = ust.oldCounterConf.encode({ ...common, size: slots });
      return this.frame(parent, Command.OLD_COUNTER, { inline: encodeValue(u64, payload.length), payload });
    }
    const conf = ust.counterConf.encode({ ...common, len: ust.counterConf.size, elem_len: ust.counterDimension.size });
    return this.sized(parent, Command.COUNTER, Buffer.concat([conf, ust.counterDimension.encode({ size: slots })]));
  }

  counterCpu(counter: number, slots: number, cpu: number, file: File): Request<File> {
    const size = ust.counterFileSize(slots);
    if (this.protocol === 9) {
      const inline = ust.oldCounterCpu.encode({ len: size, cpu_nr: cpu });
      return this.frame(counter, Command.OLD_COUNTER_CPU, { inline, file });
    }
    const payload = ust.counterCpu.encode({ len: ust.counterCpu.size, shm_len: size, cpu_nr: cpu });
    return this.sized(counter, Command.COUNTER_CPU, payload, file);
  }

  notifier(group: number, { pattern, token }: EventSpec, errorSlot: number): Request<File> {
    const layout = this.protocol < 11 ? ust.legacyEventNotifier : ust.eventNotifier;
    const members = { name: pattern, loglevel: ust.ALL_LOG_LEVELS, token, error_counter_index: errorSlot };
    return this.sized(group, Command.EVENT_NOTIFIER_CREATE, layout.encode(members));
  }

  /** Each tracepoint that it matches asks for the slot of the key `provider:event`. */
  counterEvent(counter: number, { pattern, token }: EventSpec): Request<File> {
    const event = { name: pattern, loglevel: ust.ALL_LOG_LEVELS, token };
    const header = ust.counterEvent.encode({ len: ust.counterEvent.size, event, number_key_dimensions: 1 });
    return this.sized(counter, Command.COUNTER_EVENT, Buffer.concat([header, eventNameKey()]));
  }

  bytecode(enabler: number, kind: "FILTER" | "CAPTURE", program: Bytecode, seqnum = 0): Request<File> {
    const header = ust.bytecode.encode({ len: program.data.length, reloc_offset: program.relocOffset, seqnum });
    return this.headed(enabler, Command[kind], header, program.data);
  }

  /** Names or patterns that a wildcard enabler leaves out. Several commands add up. */
  exclusion(enabler: number, patterns: readonly string[]): Request<File> {
    const names = Buffer.concat(patterns.map((pattern) => encodeValue(chars(ust.NAME_BYTES), pattern)));
    return this.headed(enabler, Command.EXCLUSION, ust.exclusion.encode({ count: patterns.length }), names);
  }
}
