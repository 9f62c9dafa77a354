/** A JIT compiler names its code in /tmp/perf-PID.map, a line for each function: START SIZE NAME. */
import { constants, fstatSync, statSync } from "node:fs";
import { closingAfter } from "../../common/cleanup.ts";
import { textFromBytes } from "../../common/text.ts";
import { readProc, statusField } from "../../sys/proc.ts";
import { pathInRoot } from "../in-root.ts";
import { ifReadable, InputFile } from "../input-file.ts";
import { FunctionTable, toAddress, type FunctionRange } from "./function-table.ts";

/** Only the end of a longer file is read. */
const MAX_MAP_BYTES = 32 * 1024 * 1024;
const LINE = /^(?:0x)?([0-9a-f]{1,16})[ \t]+(?:0x)?([0-9a-f]{1,16})[ \t]+(.{1,4096})/gim;

/** A process in a container has its own /tmp and its own pid, which can be learnt only while it lives. */
function pathOfMap(pid: number): string {
  const ownPid = statusField(readProc(`${pid}/status`), "NStgid").at(-1);
  const root = `/proc/${pid}/root`;
  const isInReach = ownPid !== undefined && ifReadable(() => statSync(root)) !== undefined;
  return isInReach ? `${pathInRoot(root, "/tmp")}/perf-${ownPid}.map` : `/tmp/perf-${pid}.map`;
}

function readTail(file: InputFile): string {
  const { size } = fstatSync(file.fd);
  const start = Math.max(0, size - MAX_MAP_BYTES);
  const data = file.isRegular ? file.read(start, size - start) : Buffer.alloc(0);
  return textFromBytes(start === 0 ? data : data.subarray(data.indexOf("\n") + 1));
}

/** One process's map. Once it is found it is held open, so it outlasts the process's container. */
export class PerfMap {
  private file: InputFile | undefined;

  constructor(private readonly pid: number) {}

  find(): boolean {
    // Anyone may write to /tmp, so a link there could point root at a secret.
    this.file ??= ifReadable(() => new InputFile(pathOfMap(this.pid), constants.O_NOFOLLOW));
    return this.file !== undefined;
  }

  /** Empty if the process has no map. Where code was replaced, the later line wins. */
  read(): FunctionTable {
    const text = this.find() ? ifReadable(() => readTail(this.file as InputFile)) : undefined;
    const functions: FunctionRange[] = [];
    for (const [, start, size = "", name = ""] of (text ?? "").matchAll(LINE)) {
      functions.push({ name, start: toAddress(BigInt(`0x${start}`)), size: Math.min(parseInt(size, 16), 2 ** 32) });
    }
    return new FunctionTable(functions.reverse());
  }

  close(): void {
    this.file?.close();
    this.file = undefined;
  }
}

export const readPerfMap = (pid: number): FunctionTable => closingAfter(new PerfMap(pid), (map) => map.read());
