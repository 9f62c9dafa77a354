/** Parsers of all that a program sends. None trusts a length, and each fails with a ProtocolError alone. */
import { u32, untilNul } from "../layout.ts";
import { PIPE_BUF } from "../linux.ts";
import * as ust from "./structs.ts";

export class ProtocolError extends Error {}

/** The first message in `input` and its length in bytes, or undefined while it is incomplete. */
export type Parser<Message> = (input: Buffer) => { message: Message; size: number } | undefined;

export interface Registration {
  major: number;
  minor: number;
  /** As the program's own PID namespace sees it, and unchecked. */
  pid: number;
  bitsPerLong: number;
  socket: "command" | "notify";
  name: Buffer;
}

export const parseRegistration: Parser<Registration> = (input) => {
  if (input.length >= u32.size && u32.read(input, 0) !== ust.MAGIC) {
    throw new ProtocolError("it does not speak the LTTng-UST protocol");
  }
  if (input.length < ust.registration.size) return undefined;
  const { major, minor, pid, bits_per_long, socket_type, name } = ust.registration.decode(input);
  if (socket_type > ust.SocketType.NOTIFY) throw new ProtocolError(`it opened a socket of unknown type ${socket_type}`);
  const socket = socket_type === ust.SocketType.CMD ? "command" : "notify";
  const message = { major, minor, pid, bitsPerLong: bits_per_long, socket, name: untilNul(name) } as const;
  return { message, size: ust.registration.size };
};

export interface Reply {
  handle: number;
  command: number;
  status: number;
  /** The handle of what the command made. */
  value: number;
  data: Buffer;
}

export function replyParser(protocol: ust.Protocol): Parser<Reply> {
  const layout = protocol < 11 ? ust.legacyReply : ust.reply;
  return (input) => {
    if (input.length < layout.size) return undefined;
    const { handle, cmd, ret_code, ret_val, data } = layout.decode(input);
    return { message: { handle, command: cmd, status: ret_code, value: ret_val, data }, size: layout.size };
  };
}

export type Question = { kind: "key"; token: bigint; key: string } | { kind: "enumeration" };

const MAX_KEY_BYTES = 4096;
const MAX_ENUMERATION_BYTES = 4 << 20;

const parseKeyRequest: Parser<Question> = (input) => {
  if (input.length < ust.keyRequest.size) return undefined;
  const { dimension, key_string_len, user_token } = ust.keyRequest.decode(input);
  if (dimension !== 0) throw new ProtocolError(`it asked for a key in dimension ${dimension}`);
  if (key_string_len > MAX_KEY_BYTES) throw new ProtocolError(`it sent a key of ${key_string_len} bytes`);
  const size = ust.keyRequest.size + key_string_len;
  if (input.length < size) return undefined;
  const key = untilNul(input.subarray(ust.keyRequest.size, size)).toString();
  return { message: { kind: "key", token: user_token, key }, size };
};

const parseEnumRequest: Parser<Question> = (input) => {
  if (input.length < ust.enumRequest.size) return undefined;
  const { entries_len } = ust.enumRequest.decode(input);
  if (entries_len > MAX_ENUMERATION_BYTES) throw new ProtocolError(`it sent an enumeration of ${entries_len} bytes`);
  const size = ust.enumRequest.size + entries_len;
  return input.length < size ? undefined : { message: { kind: "enumeration" }, size };
};

/** What a 2.16 program asks on its notify socket. */
export const parseQuestion: Parser<Question> = (input) => {
  if (input.length < u32.size) return undefined;
  const command = u32.read(input, 0);
  if (command === ust.NotifyCommand.KEY) return parseKeyRequest(input);
  if (command === ust.NotifyCommand.ENUM) return parseEnumRequest(input);
  throw new ProtocolError(`it sent a message of unknown type ${command}`);
};

export interface Notification {
  token: bigint;
  captures: Buffer;
}

export function notificationParser(protocol: ust.Protocol): Parser<Notification> {
  const layout = protocol < 11 ? ust.legacyNotification : ust.notification;
  return (input) => {
    if (input.length < layout.size) return undefined;
    const { token, capture_buf_size } = layout.decode(input);
    const size = layout.size + capture_buf_size;
    // A record is one atomic write to a pipe.
    if (size > PIPE_BUF) throw new ProtocolError(`it wrote a record of ${size} bytes`);
    return input.length < size ? undefined : { message: { token, captures: input.subarray(layout.size, size) }, size };
  };
}
