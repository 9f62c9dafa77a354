import type { Value } from "../../query/value.ts";

const ZERO = 0x30;
const MAX_SMALL = 2 ** 31 - 1;
const MAX_SMALL_DIGITS = 10;

export interface LineForm {
  head: string;
  /** What goes before each capture. */
  labels: string[];
  tail: string;
  text(value: Exclude<Value, bigint>): string;
  /** What ends the line in place of `tail`, if the record has an integer that a JSON reader might round. */
  unsafeEnd?(record: readonly Value[]): string;
}

/** Turns records into lines of one form, straight into bytes: joining strings would take most of a flood's time. */
export class LineEncoder {
  private readonly separators: Buffer[];
  /** A capture often repeats, so each one's last encoding is kept. */
  private readonly lastValues: Value[] = [];
  private readonly lastBytes: Buffer[] = [];
  private out = Buffer.allocUnsafeSlow(65_536);
  private at = 0;
  private hasUnsafeInteger = false;

  constructor(private readonly form: LineForm) {
    const [first, ...others] = [...form.labels, form.tail];
    this.separators = [form.head + first, ...others].map((separator) => Buffer.from(separator));
  }

  private reserve(length: number): void {
    if (this.at + length > this.out.length) this.out = Buffer.concat([this.out], 2 * (this.at + length));
  }

  private put(bytes: Buffer): void {
    this.reserve(bytes.length);
    this.out.set(bytes, this.at);
    this.at += bytes.length;
  }

  private putSmall(number: number): void {
    this.reserve(MAX_SMALL_DIGITS);
    for (let rest = number; rest >= 10; rest = (rest / 10) | 0) this.at++;
    let at = this.at++;
    do {
      this.out[at--] = ZERO + (number % 10);
      number = (number / 10) | 0;
    } while (number > 0);
  }

  private putValue(value: Value, column: number): void {
    const number = typeof value === "bigint" ? Number(value) : -1;
    if (number >= 0 && number <= MAX_SMALL) return this.putSmall(number | 0);
    this.hasUnsafeInteger ||= !Number.isSafeInteger(number);
    if (value !== this.lastValues[column]) {
      this.lastValues[column] = value;
      this.lastBytes[column] = Buffer.from(typeof value === "bigint" ? `${value}` : this.form.text(value));
    }
    this.put(this.lastBytes[column] as Buffer);
  }

  /** The next call reuses the buffer that this returns. */
  readonly encode = (records: readonly Value[][]): Buffer => {
    const captures = this.separators.length - 1;
    this.at = 0;
    for (const record of records) {
      this.hasUnsafeInteger = false;
      for (let column = 0; column < captures; column++) {
        this.put(this.separators[column] as Buffer);
        this.putValue(record[column] ?? null, column);
      }
      const end = this.hasUnsafeInteger && this.form.unsafeEnd?.(record);
      this.put(end ? Buffer.from(end) : (this.separators[captures] as Buffer));
    }
    return this.out.subarray(0, this.at);
  };
}
