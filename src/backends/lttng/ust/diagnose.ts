import { readFileSync } from "node:fs";
import { protocols } from "../../../abi/ust/structs.ts";
import type { Diagnosis } from "../../../counting/backend.ts";
import { HitctlError } from "../../../common/errors.ts";
import { explainFailure } from "../../../common/failure.ts";
import { findBinary } from "../../../symbols/find-binary.ts";
import { ifReadable } from "../../../symbols/input-file.ts";
import { createSealedFile } from "../../../sys/ipc/shared-objects.ts";
import { socketPaths } from "./sockets.ts";
import { defaultVenue } from "./venue.ts";

export function ensureAvailable(): void {
  if (process.platform !== "linux") {
    throw new HitctlError("BACKEND_UNAVAILABLE", "the ust back end needs Linux", { hint: "run the program there" });
  }
  createSealedFile("hitctl-check", 0).close();
}

function features(): Diagnosis["features"] {
  const library = ifReadable(() => findBinary("liblttng-ust.so.1", "/"));
  const { folder } = defaultVenue();
  const sockets = ifReadable(() => readFileSync("/proc/net/unix", "utf8")) ?? "";
  const isTaken = socketPaths(folder).some((path) => sockets.includes(` ${path}\n`));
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
        ? `${folder} has a daemon; they are refused unless it is this holder`
        : `programs meet them in ${folder}`,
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
