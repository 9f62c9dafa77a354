import { expect, test } from "vitest";
import { parseDimension } from "../../src/counting/dimension.ts";
import { MAX_U64, parseBigInteger, parseDuration, parseSize } from "../../src/common/quantities.ts";

const integer = (text) => parseBigInteger(text, "--n", { min: -1n, max: MAX_U64 });
const duration = (text) => parseDuration(text, "--t");
const size = (text) => parseSize(text, "--s", { min: 1, max: 2 ** 30 });
const dimension = (text) => parseDimension(text, "--dimension");

function outcomes(parse, texts) {
  return texts.map((text) => {
    try {
      return parse(text);
    } catch (error) {
      return error.code;
    }
  });
}

test("numbers are read as people write them", () => {
  expect(outcomes(integer, ["010", "-1", "0x2A", "1_000", "10k", "2M", `${MAX_U64}`])).toEqual([
    10n,
    -1n,
    42n,
    1000n,
    10_000n,
    2_000_000n,
    MAX_U64,
  ]);
  expect(outcomes(duration, ["500ms", "1.5s", "2m", "1h", "3", ".5"])).toEqual([
    500, 1500, 120_000, 3_600_000, 3000, 500,
  ]);
  expect(outcomes(size, ["4096", "64k", "8MB", "1GiB"])).toEqual([4096, 65_536, 8 << 20, 1 << 30]);
  expect(dimension("8, overflow=7,underflow=0")).toEqual({ size: 8, overflow: 7, underflow: 0 });
});

test.each([
  ["USAGE", integer, ["", " 1", "1.5", "1e3", "12x", "0x", "1__0", "٣", "1\n", "9".repeat(10_000)]],
  ["USAGE", duration, ["", "-1s", "1 s", "1w", "s", "Infinity"]],
  ["USAGE", size, ["", "-1", "1.5k", "k", "1T"]],
  ["USAGE", dimension, ["", "8,8", "8,over=1", "8,overflow=1,overflow=2", "8,overflow=", "8,size=3"]],
  ["OUT_OF_RANGE", integer, ["-2", `${MAX_U64 + 1n}`]],
  ["OUT_OF_RANGE", duration, ["0", "0.1ms", "25d"]],
  ["OUT_OF_RANGE", size, ["0", "2G"]],
  ["OUT_OF_RANGE", dimension, ["0", "8,overflow=8", "8,underflow=-1"]],
])("anything else is refused with %s (%#)", (code, parse, texts) => {
  expect(outcomes(parse, texts)).toEqual(texts.map(() => code));
});
