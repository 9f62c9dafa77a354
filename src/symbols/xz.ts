/** xz, by XZ Embedded. It is WebAssembly, so it runs on any OS and cannot crash us. */
import { readFileSync } from "node:fs";
import { struct, u32 } from "../abi/layout.ts";
import { ownPath } from "../sys/own-files.ts";

interface Decoder {
  memory: { buffer: ArrayBuffer };
  create_context(): number;
  /** Says that the input buffer has `size` new bytes. */
  supply_input(context: number, size: number): void;
  get_next_output(context: number): number;
}

declare const WebAssembly: {
  Module: new (code: Uint8Array) => object;
  Instance: new (module: object) => { exports: Decoder };
  RuntimeError: new () => Error;
};

const XZ_OK = 0;
const XZ_STREAM_END = 1;

/** The size of both buffers, then the start of XZ Embedded's `struct xz_buf`. */
const contextLayout = struct({ size: u32, in: u32, in_pos: u32, in_size: u32, out: u32, out_pos: u32 });

let compiled: object | undefined;

/** The package's own interface is asynchronous, and symbols are read synchronously. Its script holds the code. */
function compile(): object {
  const script = readFileSync(ownPath("xz"), "latin1");
  const [, base64 = ""] = /"data:application\/wasm;base64,([^"]+)"/.exec(script) ?? [];
  return new WebAssembly.Module(Buffer.from(base64, "base64"));
}

function decode(decoder: Decoder, packed: Buffer, limit: number): Buffer | "damaged" | "too large" {
  const context = decoder.create_context();
  const chunks: Buffer[] = [];
  // A view of the memory lasts only until that grows.
  const memory = (): Buffer => Buffer.from(decoder.memory.buffer);
  for (let taken = 0, total = 0; ;) {
    const before = contextLayout.decode(memory(), context);
    if (before.in_pos === before.in_size) {
      const count = packed.copy(memory(), before.in, taken, taken + before.size);
      decoder.supply_input(context, count);
      taken += count;
    }
    // A stream that is cut short fails here, once two calls in a row have made no progress.
    const status = decoder.get_next_output(context);
    if (status !== XZ_OK && status !== XZ_STREAM_END) return "damaged";
    const { out, out_pos: count } = contextLayout.decode(memory(), context);
    if ((total += count) > limit) return "too large";
    chunks.push(Buffer.from(memory().subarray(out, out + count)));
    if (status === XZ_STREAM_END) return Buffer.concat(chunks);
    memory().writeUInt32LE(0, context + contextLayout.offsets.out_pos);
  }
}

/** Stops as soon as there are more than `limit` bytes. */
export function unpackXz(packed: Buffer, limit: number): Buffer | "damaged" | "too large" {
  const { exports } = new WebAssembly.Instance((compiled ??= compile()));
  try {
    return decode(exports, packed, limit);
  } catch (error) {
    if (error instanceof WebAssembly.RuntimeError) return "damaged";
    throw error;
  }
}
