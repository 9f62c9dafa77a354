/** Addresses as expressions show them. */
import { AF_INET, AF_INET6, AF_UNIX, namedFamilies, sockaddrIn, sockaddrIn6, UNIX_PATH_MAX } from "../abi/linux.ts";

const FAMILY_SIZE = 2;

/** Of a `struct sockaddr_un`, which is the longest that is shown. */
export const MAX_ADDRESS_BYTES = FAMILY_SIZE + UNIX_PATH_MAX;

/** Of 4 or 16 bytes, as RFC 5952 writes it. */
export function ipAddressText(bytes: Buffer): string {
  if (bytes.length === 4) return bytes.join(".");
  const groups = bytes.toString("hex").replace(/.{4}(?!$)/g, "$&:");
  if (groups.startsWith(`${"0000:".repeat(5)}ffff`)) return `::ffff:${ipAddressText(bytes.subarray(12))}`;
  return new URL(`http://[${groups}]`).hostname.slice(1, -1);
}

/** A path ends at a NUL. An abstract name begins with one, and may hold more unless its length is not known. */
function unixName(name: string, length: number | undefined): string | undefined {
  const isWhole = name.length === (length ?? UNIX_PATH_MAX);
  if (name.startsWith("\0") && length !== undefined)
    return isWhole ? `@${name.slice(1).replace(/\0+$/, "").replaceAll("\0", "@")}` : undefined;
  const end = name.indexOf("\0", 1);
  if (end < 0 && !isWhole) return undefined;
  const text = (end < 0 ? name : name.slice(0, end)).replace("\0", "@");
  return text === "" || text === "@" ? "unix" : text;
}

function textOf(bytes: Buffer, length: number | undefined): string | undefined {
  if (bytes.length < FAMILY_SIZE) return undefined;
  const family = bytes.readUInt16LE();
  if (family === AF_UNIX) return unixName(bytes.toString("latin1", FAMILY_SIZE), length && length - FAMILY_SIZE);
  if (family !== AF_INET && family !== AF_INET6)
    return Object.entries(namedFamilies).find(([, number]) => number === family)?.[0] ?? `AF_${family}`;
  const { size, offsets } = family === AF_INET ? sockaddrIn : sockaddrIn6;
  if (bytes.length < size) return undefined;
  const host = ipAddressText(bytes.subarray(offsets.address, size));
  return `${family === AF_INET ? host : `[${host}]`}:${bytes.readUInt16BE(offsets.port)}`;
}

/** For what could be read of a `struct sockaddr`, whose length may not be known. Null if that is too little. */
export function socketAddressText(bytes: Buffer, length: number | undefined): Buffer | null {
  const text = textOf(
    bytes.subarray(0, Math.min(length ?? Infinity, MAX_ADDRESS_BYTES)),
    length && Math.min(length, MAX_ADDRESS_BYTES),
  );
  return text === undefined ? null : Buffer.from(text, "latin1");
}
