import { HitctlError } from "../../common/errors.ts";
import { parseInteger } from "../../common/quantities.ts";

export interface ListenAddress {
  host: string;
  port: number;
}

export const DEFAULT_LISTEN: ListenAddress = { host: "127.0.0.1", port: 9464 };

const octet = "(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";

/** `ADDRESS:PORT`, `[IPV6]:PORT`, or either part alone. Only an address that is spelled out leaves loopback. */
export function parseListenAddress(text: string, what: string): ListenAddress {
  const pattern = new RegExp(
    `^(?:(${octet}(?:\\.${octet}){3})|\\[([\\da-f.]*:[\\da-f:.]*)\\]|localhost)?(?:(?::|^)(\\d+))?$`,
    "i",
  );
  const match = text === "" ? null : pattern.exec(text);
  if (!match) {
    throw new HitctlError("USAGE", `${what} takes an IP address and a port, not '${text}'`, {
      hint: "write it like 127.0.0.1:9464, [::1]:9464 or 9464",
    });
  }
  const [, ipv4, ipv6, port] = match;
  return {
    host: ipv4 ?? ipv6 ?? DEFAULT_LISTEN.host,
    port: port === undefined ? DEFAULT_LISTEN.port : parseInteger(port, "the port", { min: 0, max: 65535 }),
  };
}
