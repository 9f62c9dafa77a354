import { leadingUnderscores } from "../function-name.ts";
import { joinAddress, lastAtOrBelow, type Address, type FunctionFinder, type FunctionRange } from "./function-table.ts";

/** kallsyms has no sizes, so a function reaches to the next one, but no further than this. */
const MAX_KALLSYMS_SIZE = 256 * 1024;
const MAX_LINE_BYTES = 1024;

const [NEWLINE, SPACE] = [0x0a, 0x20];
const TEXT_TYPES = new Set(Buffer.from("tTwW"));
const LINE = /^([0-9a-f]+) . (\S+)/;
/** These mark the padding and the type hash before a function, and where the code ends. */
const [BEFORE_FUNCTION, END_OF_CODE] = [/^__(pfx|cfi)_/, /^_e(init)?text$/];

function addressIn(text: Buffer, start: number, end: number): Address {
  let [high, low] = [0, 0];
  for (let at = start; at < end; at++) {
    const byte = text[at] ?? 0;
    high = (high << 4) | (low >>> 28);
    low = (low << 4) | ((byte & 0xf) + 9 * (byte >> 6));
  }
  return joinAddress(high, low >>> 0);
}

/** A profile needs few of a kernel's 200,000 functions, so only their addresses are read up front. */
export class KallsymsFunctions implements FunctionFinder {
  private readonly starts: Float64Array;
  /** In the order of the text: each function's address, and where its line begins. */
  private readonly listed: Record<"addresses" | "lines", number[]> = { addresses: [], lines: [] };
  private readonly order: number[];
  private readonly ranges = new Map<number, FunctionRange | undefined>();

  constructor(private readonly text: Buffer) {
    const { addresses, lines } = this.listed;
    for (let at = 0, space = 0; at < text.length; at = space + 1) {
      const line = at;
      for (space = at; space < text.length && text[space] !== SPACE && text[space] !== NEWLINE;) space++;
      const isText = text[space + 2] === SPACE && TEXT_TYPES.has(text[space + 1] ?? 0);
      const address = isText ? addressIn(text, line, space) : 0;
      if (address !== 0) lines[addresses.push(address) - 1] = line;
      while (space < text.length && text[space] !== NEWLINE) space++;
    }
    this.order = addresses.map((_, i) => i).sort((a, b) => (addresses[a] ?? 0) - (addresses[b] ?? 0));
    this.starts = Float64Array.from(this.order.map((i) => addresses[i] ?? 0));
  }

  /** So it is when the addresses are hidden. */
  get isEmpty(): boolean {
    return this.starts.length === 0;
  }

  find(address: Address): FunctionRange | undefined {
    const last = lastAtOrBelow(this.starts, address);
    if (!this.ranges.has(last)) this.ranges.set(last, this.rangeEndingAt(last));
    const range = this.ranges.get(last);
    return range && address - range.start < range.size ? range : undefined;
  }

  /** Of the symbols at one address, the one with the fewest leading underscores names it. */
  private rangeEndingAt(last: number): FunctionRange | undefined {
    const start = this.starts[last] ?? 0;
    const names: string[] = [];
    for (let place = last; this.starts[place] === start; place--) {
      const at = this.listed.lines[this.order[place] ?? 0] ?? 0;
      names.unshift(LINE.exec(this.text.toString("latin1", at, at + MAX_LINE_BYTES))?.[2] ?? "");
    }
    const [name] = names
      .filter((one) => !BEFORE_FUNCTION.test(one))
      .sort((a, b) => leadingUnderscores(a) - leadingUnderscores(b));
    const size = Math.min((this.starts[last + 1] ?? Infinity) - start, MAX_KALLSYMS_SIZE);
    return name && !END_OF_CODE.test(name) ? { name, start, size } : undefined;
  }
}
