/** The performance monitoring units that the kernel describes in sysfs. */
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { unlessErrno } from "../../common/errors.ts";
import { parseRanges } from "../kernel/cpus.ts";

const DEVICES = "/sys/bus/event_source/devices";

/** The unit of one kind of core, whose counters can follow a thread. */
export interface CorePmu {
  name: string;
  type: number;
  /** Undefined where it serves every CPU. */
  cpus: number[] | undefined;
  /** Each event's terms, such as `event=0x3c,umask=1`. */
  events: Map<string, string>;
  /** Where each term's bits go, such as `config:0-7,32-35`. */
  formats: Map<string, string>;
}

export interface Pmus {
  cores: CorePmu[];
  /** The names of the rest, such as a memory controller's. */
  others: string[];
}

const namesIn = (folder: string): string[] => unlessErrno(["ENOENT", "EACCES"], () => readdirSync(folder).sort()) ?? [];

const textOf = (path: string): string | undefined =>
  unlessErrno(["ENOENT", "EACCES"], () => readFileSync(path, "latin1").trim());

const filesIn = (folder: string, names = namesIn(folder)): Map<string, string> =>
  new Map(names.map((name) => [name, textOf(join(folder, name)) ?? ""]));

/** A file with a dot describes another. An event with a `.scale` is left out, as its raw count is not its value. */
function eventsIn(folder: string): Map<string, string> {
  const names = namesIn(folder);
  const counts = names.filter((name) => !name.includes(".") && !names.includes(`${name}.scale`));
  return filesIn(folder, counts);
}

/** x86 calls its unit `cpu` where all cores are alike. Any other unit of cores lists them in `cpus`. */
export function readPmus(devices = DEVICES): Pmus {
  const names = namesIn(devices);
  const isCore = (name: string): boolean => name === "cpu" || existsSync(join(devices, name, "cpus"));
  const cores = names.filter(isCore).map((name): CorePmu => {
    const folder = join(devices, name);
    const cpus = textOf(join(folder, "cpus"));
    return {
      name,
      type: Number(textOf(join(folder, "type"))),
      cpus: cpus === undefined ? undefined : parseRanges(cpus),
      events: eventsIn(join(folder, "events")),
      formats: filesIn(join(folder, "format")),
    };
  });
  return { cores, others: names.filter((name) => !isCore(name)) };
}
