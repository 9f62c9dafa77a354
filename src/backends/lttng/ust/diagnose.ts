import { readFileSync } from "node:fs";
import { protocols } from "../../../abi/ust/structs.ts";
import { HitctlError } from "../../../common/errors.ts";
import { failedDiagnosis, type Diagnosis } from "../../../counting/diagnosis.ts";
import { findBinary } from "../../../symbols/find-binary.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { createSealedFile } from "../../../sys/ipc/shared-objects.ts";
import { defaultRunDirectory } from "./protocol/run-directory.ts";
import { socketPaths } from "./protocol/sockets.ts";

const NO_LIBRARY = "liblttng-ust.so.1 is not installed; a program may bring its own";

export function ensureAvailable(): void {
  if (process.platform !== "linux") {
    throw new HitctlError("BACKEND_UNAVAILABLE", "the ust back end needs Linux", { hint: "run the program there" });
  }
  createSealedFile("hitctl-check", 0).close();
}

export function diagnose(): Diagnosis {
  const versions = { protocols: protocols.join(", ") };
  try {
    ensureAvailable();
  } catch (error) {
    return failedDiagnosis(error, versions);
  }
  const library = ifReadable(() => findBinary("liblttng-ust.so.1", "/"));
  const { path } = defaultRunDirectory();
  const sockets = ifReadable(() => readFileSync("/proc/net/unix", "utf8")) ?? "";
  const isTaken = socketPaths(path).some((socket) => sockets.includes(` ${socket}\n`));
  const detail = isTaken
    ? `${path} has a daemon; they are refused unless it is this holder`
    : `programs meet them in ${path}`;
  return {
    works: true,
    summary: "counts programs that use LTTng-UST 2.13 to 2.16",
    features: [
      { name: "tracer library", works: library !== undefined, detail: library ?? NO_LIBRARY },
      { name: "named objects", works: true, detail },
    ],
    versions,
  };
}
