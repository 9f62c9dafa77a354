/** Which of koffi's prebuilt addons suits this Node. One for another C library can abort the process as it loads. */
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import { dirname, join } from "node:path";
import { unlessErrno } from "../common/errors.ts";

/** koffi's word for the C library of a program, from the name of its dynamic loader, which linkers put near its start. */
function libraryOf(program: string): "linux" | "musl" | undefined {
  const fd = unlessErrno(["ENOENT", "EACCES"], () => openSync(program, "r"));
  if (fd === undefined) return undefined;
  const start = Buffer.alloc(2048);
  const text = start.toString("latin1", 0, readSync(fd, start));
  closeSync(fd);
  return text.includes("/ld-musl-") ? "musl" : text.includes("/ld-linux-") ? "linux" : undefined;
}

/** Where npm usually puts it. Undefined for any other layout or C library, which koffi's own loader has to sort out. */
export function koffiAddon(): string | undefined {
  const { platform, arch, execPath } = process;
  const library = libraryOf(execPath);
  if (library === undefined) return undefined;
  const addon = `@koromix/koffi-${platform}-${arch}/${library}_${arch}/koffi.node`;
  return [`../node_modules/${addon}`, `../../${addon}`]
    .map((place) => join(dirname(import.meta.url), place))
    .find(existsSync);
}
