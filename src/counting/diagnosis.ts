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
  bystanders?: Bystanders;
}

/** What the named objects of this state directory have attached, which processes outside their scopes pay for too. */
export interface Bystanders {
  /** Programs that every system call runs, at its entry or exit, on behalf of any number of rules. */
  dispatchers: number;
  /** Programs that every system call runs for one rule or counter. */
  unshared_programs: number;
  /** Programs and dispatchers that a fork or an exec runs. */
  process_programs: number;
  /** Links to other tracepoints and to functions. */
  other_probes: number;
  /** The time of a getppid now. Null with nothing on system calls. */
  call_ns: number | null;
  /** The same before they were attached. Null if it was not measured. */
  bare_call_ns: number | null;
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
