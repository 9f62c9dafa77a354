const CAPACITY = 65_536;
/** Leaves room for most rows after it is reached, so that the buffer seldom grows. */
const FULL = CAPACITY - 4096;
const ZERO = 0x30;
const SPACE = 0x20;
const MAX_SMALL = 2 ** 31 - 1;
const MAX_SMALL_DIGITS = 10;
const MAX_BYTES_PER_UNIT = 3;

/** The number, if it is an integer from 0 up that 32-bit arithmetic can print; otherwise -1. */
function small(value: bigint | number): number {
  const number = Number(value);
  return number >= 0 && number <= MAX_SMALL && Number.isInteger(number) ? number | 0 : -1;
}

function digitCount(number: number): number {
  let digits = 1;
  for (let bound = 10; number >= bound; bound *= 10) digits++;
  return digits;
}

/** The length of `String(value)`. */
export function numberLength(value: bigint | number): number {
  const number = small(value);
  return number < 0 ? String(value).length : digitCount(number);
}

/** Builds long output as bytes. Joining the strings of a million rows would take longer than reading and sorting them. */
export class TextBuffer {
  private bytes = Buffer.allocUnsafe(256);
  private at = 0;

  get isFull(): boolean {
    return this.at >= FULL;
  }

  get isEmpty(): boolean {
    return this.at === 0;
  }

  private reserve(length: number): Buffer {
    if (this.at + length > this.bytes.length) this.bytes = Buffer.concat([this.bytes], 2 * (this.at + length));
    return this.bytes;
  }

  text(text: string): void {
    const { length } = text;
    const bytes = this.reserve(MAX_BYTES_PER_UNIT * length);
    const { at } = this;
    for (let i = 0; i < length; i++) {
      const code = text.charCodeAt(i);
      if (code > 0x7f) return void (this.at += bytes.write(text, at));
      bytes[at + i] = code;
    }
    this.at = at + length;
  }

  /** For text that many rows have, encoded once. */
  encoded(text: Uint8Array): void {
    this.reserve(text.length).set(text, this.at);
    this.at += text.length;
  }

  /** As `String` prints it. */
  number(value: bigint | number): void {
    let number = small(value);
    if (number < 0) return this.text(String(value));
    const bytes = this.reserve(MAX_SMALL_DIGITS);
    let at = (this.at += digitCount(number));
    do {
      bytes[--at] = ZERO + (number % 10);
      number = (number / 10) | 0;
    } while (number > 0);
  }

  spaces(count: number): void {
    const bytes = this.reserve(count);
    for (let i = 0; i < count; i++) bytes[this.at++] = SPACE;
  }

  /** Returns what it holds, and empties it. */
  take(): string {
    const text = this.bytes.toString("utf8", 0, this.at);
    this.at = 0;
    return text;
  }
}
