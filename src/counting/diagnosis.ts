/** What `hitctl doctor` learns from a back end. */
import { explainFailure } from "../common/failure.ts";

export interface Diagnosis {
  works: boolean;
  /** One line: what was found, or what is missing. */
  summary: string;
  /** How to get what is missing. */
  hint?: string;
  /** Optional abilities, each tried. */
  features: Feature[];
  /** The versions of the tracer, its ABI or the kernel, for `hitctl version`. */
  versions: Record<string, string>;
}

export interface Feature {
  name: string;
  works: boolean;
  detail: string;
}

export const feature = (name: string, works: boolean, yes: string, no: string): Feature => ({
  name,
  works,
  detail: works ? yes : no,
});

/** The diagnosis of a back end whose examination threw. `versions` are those that are known all the same. */
export function failedDiagnosis(error: unknown, versions: Diagnosis["versions"] = {}): Diagnosis {
  const { message, hint } = explainFailure(error);
  return { works: false, summary: message, hint, features: [], versions };
}
