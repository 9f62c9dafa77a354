import { unlessErrno } from "../../common/errors.ts";
import { cString, syscall } from "../ffi.ts";
import { closingAfter } from "../../common/cleanup.ts";
import { Descriptor } from "../descriptor.ts";

const CLOEXEC = 1;
const FSCONFIG_CMD_CREATE = 6;

/** The path of a new mount that is in no mount table, and lasts as long as this process. Undefined if it is refused. */
export const detachedMount = (fileSystem: string): string | undefined =>
  unlessErrno(["EPERM", "EACCES", "ENODEV", "ENOSYS"], () =>
    closingAfter(new Descriptor(syscall("fsopen", cString(fileSystem), CLOEXEC)), ({ fd }) => {
      syscall("fsconfig", fd, FSCONFIG_CMD_CREATE, 0, 0, 0);
      return `/proc/self/fd/${syscall("fsmount", fd, CLOEXEC, 0)}`;
    }),
  );
