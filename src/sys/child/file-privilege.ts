/** What decides, besides its mode, whether executing a file gives privilege. */
import { callUnchecked, cString } from "../ffi.ts";

const STATVFS_BYTES = 112;
const STATVFS_FLAG_OFFSET = 72;
const ST_NOSUID = 2;

export function isOnNosuidMount(path: Buffer): boolean {
  const mount = Buffer.alloc(STATVFS_BYTES);
  callUnchecked("statvfs", "int", cString(path), mount);
  return (mount.readUInt32LE(STATVFS_FLAG_OFFSET) & ST_NOSUID) !== 0;
}

export const hasFileCapabilities = (path: Buffer): boolean =>
  callUnchecked("getxattr", "long", cString(path), cString("security.capability"), 0, 0) !== -1;
