import { VDSO } from "../../abi/linux.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { vdsoOf } from "../../sys/proc.ts";
import { ifReadable, InputFile } from "../input-file.ts";
import { CodeFile } from "./code-file.ts";

/** The running kernel gives every 64-bit process the same vdso, so this process's will do. */
export function ownVdso(): CodeFile | undefined {
  const vdso = vdsoOf("self");
  if (!vdso) return undefined;
  const [from, size] = [Number(vdso.start), Number(vdso.end - vdso.start)];
  const image = ifReadable(() => closingAfter(new InputFile("/proc/self/mem"), (memory) => memory.read(from, size)));
  return image && new CodeFile(VDSO, { size, read: (at, length) => image.subarray(at, at + length), close() {} });
}
