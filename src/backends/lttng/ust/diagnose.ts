import { readFileSync } from "node:fs";
import { protocols } from "../../../abi/ust/structs.ts";
import type { Diagnosis } from "../../../counting/backend.ts";
import { HitctlError } from "../../../common/errors.ts";
import { explainFailure } from "../../../common/failure.ts";
import { findBinary } from "../../../symbols/find-binary.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { socketPaths } from "./protocol/sockets.ts";
import { defaultRunDirectory } from "./protocol/run-directory.ts";
import { createSealedFile } from "../../../sys/ipc/shared-objects.ts";

export function ensureAvailable(): void {
  if (process.platform !== "linux") {
    throw new HitctlError("BACKEND_UNAVAILABLE", "the ust back end needs Linux", { hint: "run the program there" });
  }
  createSealedFile("hitctl-check", 0).close();
}

function features(): Diagnosis["features"] {
  const library = ifReadable(() => findBinary("liblttng-ust.so.1", "/"));
  const { path: directory } = defaultRunDirectory();
  const sockets = ifReadable(() => readFileSync("/proc/net/unix", "utf8")) ?? "";
  const isTaken = socketPaths(directory).some((path) => sockets.includes(` ${path}\n`));
  return [
    {
      name: "tracer library",
      works: library !== undefined,
      detail: library ?? "liblttng-ust.so.1 is not installed; a program may bring its own",
    },
    {
      name: "named objects",
      works: true,
      detail: isTaken
        ? `${directory} has a daemon; they are refused unless it is this holder`
        : `programs meet them in ${directory}`,
    },
  ];
}

export function diagnose(): Diagnosis {
  const versions = { protocols: protocols.join(", ") };
  try {
    ensureAvailable();
    return { works: true, summary: "counts programs that use LTTng-UST 2.13 to 2.16", features: features(), versions };
  } catch (error) {
    const { message, hint } = explainFailure(error);
    return { works: false, summary: message, hint, features: [], versions };
  }
}
