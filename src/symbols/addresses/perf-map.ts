/** A JIT compiler names its code in /tmp/perf-PID.map, a line for each function: START SIZE NAME. */
import { constants } from "node:fs";
import { textFromBytes } from "../../common/text.ts";
import { ifReadable, InputFile } from "../input-file.ts";
import { FunctionTable, toAddress, type FunctionRange } from "./function-table.ts";
import { closingAfter } from "../../common/cleanup.ts";

/** Only the end of a longer file is read. */
const MAX_MAP_BYTES = 32 * 1024 * 1024;
const LINE = /^(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(.{1,4096})/gim;

// Anyone may write to /tmp, so a link there could point root at a secret.
const readTail = (path: string): string =>
  closingAfter(new InputFile(path, constants.O_NOFOLLOW), (file) => {
    if (!file.isRegular) return "";
    const start = Math.max(0, file.size - MAX_MAP_BYTES);
    const data = file.read(start, file.size - start);
    return textFromBytes(start === 0 ? data : data.subarray(data.indexOf("\n") + 1));
  });

/** Empty if the process has no map. Where code was replaced, the later line wins. */
export function readPerfMap(pid: number): FunctionTable {
  const text = ifReadable(() => readTail(`/tmp/perf-${pid}.map`)) ?? "";
  const functions: FunctionRange[] = [];
  for (const [, start, size = "", name = ""] of text.matchAll(LINE)) {
    functions.push({ name, start: toAddress(BigInt(`0x${start}`)), size: Math.min(parseInt(size, 16), 2 ** 32) });
  }
  return new FunctionTable(functions.reverse());
}
