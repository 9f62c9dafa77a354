import { statfsSync } from "node:fs";
import { BPF_FS_MAGIC } from "../../abi/bpf.ts";
import { unlessErrno } from "../../common/errors.ts";
import { call, cString } from "../ffi.ts";

const MS_NOSUID_NODEV_NOEXEC = 2 | 4 | 8;
const MNT_DETACH = 2;

export const isBpffs = (path: string): boolean =>
  unlessErrno(["ENOENT", "ENOTDIR", "EACCES"], () => statfsSync(path).type >>> 0) === BPF_FS_MAGIC;

export function mountBpffs(path: string): void {
  call("mount", cString("hitctl"), cString(path), cString("bpf"), MS_NOSUID_NODEV_NOEXEC, cString("mode=0700"));
}

export const unmountBpffs = (path: string): void => void call("umount2", cString(path), MNT_DETACH);
