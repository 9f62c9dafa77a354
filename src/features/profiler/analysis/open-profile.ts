import { existsSync, realpathSync } from "node:fs";
import type { RecordSize } from "../../../counting/sampler.ts";
import type { AnalysisRequest } from "./analysis.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { HitctlError } from "../../../common/errors.ts";
import { ifReadable, InputFile } from "../../../symbols/input-file.ts";
import { FunctionTable, type FunctionFinder } from "../../../symbols/addresses/function-table.ts";
import { kernelFunctionsIn, runningKernelFunctions } from "../../../symbols/addresses/kernel-functions.ts";
import { metadataPath } from "../../../backends/sampling/metadata-format.ts";
import { namesKey, readMetadata, type Metadata } from "./metadata-reader.ts";
import { readPerfMap } from "../../../symbols/addresses/perf-map.ts";
import { SampleFile } from "./sample-file.ts";
import type { FunctionSources } from "../../../symbols/addresses/symbolizer.ts";
import { bootId } from "../../../sys/kernel/boot.ts";

export interface Profile {
  samples: SampleFile;
  /** Undefined if nothing says, and there is no whole record to tell by. */
  recordSize: RecordSize | undefined;
  metadata?: Metadata;
  /** Why the metadata file was not used, if there is one. */
  ignored?: string;
}

type Found = Pick<Profile, "metadata" | "ignored">;

function belongsTo(samples: SampleFile, { header, firstAddress, end }: Metadata): boolean {
  const first = samples.firstAddress(header.record_size);
  if (first === undefined) return true;
  return firstAddress === undefined ? end === undefined : first === firstAddress;
}

function findMetadata(samples: SampleFile, cleanup: Cleanup): Found {
  const path = [samples.path, ifReadable(() => realpathSync(samples.path)) ?? samples.path]
    .map(metadataPath)
    .find(existsSync);
  if (path === undefined) return {};
  const ignoring = (reason: string): Found => ({ ignored: `${path} ${reason}, and was not used` });
  const file = ifReadable(() => cleanup.own(new InputFile(path)));
  if (!file) return ignoring("cannot be read");
  const metadata = readMetadata(file);
  if (!metadata) return ignoring("is not a profile's metadata");
  return belongsTo(samples, metadata) ? { metadata } : ignoring("belongs to another profile");
}

export function openProfile(request: AnalysisRequest, cleanup: Cleanup): Profile {
  const samples = new SampleFile(request.path, cleanup, request.onProgress);
  const { metadata, ignored } = findMetadata(samples, cleanup);
  const stated = metadata?.header.record_size;
  if (stated !== undefined && request.recordSize !== undefined && stated !== request.recordSize) {
    throw new HitctlError("BAD_PROFILE", `the records of ${request.path} have ${stated} bytes, as its metadata says`, {
      hint: "leave out --record-size",
    });
  }
  return { samples, recordSize: stated ?? request.recordSize ?? samples.guessRecordSize(), metadata, ignored };
}

/** Names saved with the profile come first. This machine's names are used only within the boot that took the profile. */
export function functionSources(metadata: Metadata | undefined, kernelSymbols: string | undefined): FunctionSources {
  const given = kernelSymbols === undefined ? undefined : kernelFunctionsIn(kernelSymbols);
  const isSameBoot = metadata === undefined || metadata.header.boot_id === (bootId() ?? null);
  const savedOr = (pid: number | null, current: () => FunctionFinder): FunctionFinder => {
    const saved = metadata?.functions.get(pid);
    return !saved && isSameBoot ? current() : new FunctionTable(saved ?? []);
  };
  return {
    // A file with no metadata is NetBSD's, and Linux's symbols would give it wrong names.
    kernel: () => given ?? savedOr(null, () => runningKernelFunctions(metadata?.header.backend ?? "tprof")),
    jit: (pid) => savedOr(pid, () => readPerfMap(pid)),
    saved(mapping) {
      const names = metadata?.names.get(namesKey(mapping));
      return names && { functions: new FunctionTable(names.functions), placesAt: (offset) => names.places.get(offset) };
    },
    isSameBoot,
  };
}
