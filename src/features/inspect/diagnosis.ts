import { accessSync, constants } from "node:fs";
import { dirname } from "node:path";
import { backendNames, type BackendChoice, type BackendName } from "../../counting/backend.ts";
import { localBackend } from "../../objects/backends.ts";
import { existingStateSubdirectory, stateDirectoryPath, usingState } from "../../objects/state/directory.ts";
import { failedDiagnosis, type Diagnosis } from "../../counting/diagnosis.ts";

export type BackendDiagnosis = Diagnosis & { name: BackendName };

export async function diagnoseBackends(choice: BackendChoice): Promise<BackendDiagnosis[]> {
  const diagnoses = [];
  for (const name of choice === "auto" ? backendNames : [choice]) {
    const diagnosis = localBackend(name).then((backend) => backend.diagnose());
    diagnoses.push({ name, ...(await diagnosis.catch(failedDiagnosis)) });
  }
  return diagnoses;
}

export function diagnoseState(): Pick<Diagnosis, "works" | "summary" | "hint"> & { path: string } {
  const path = stateDirectoryPath();
  try {
    const locks = existingStateSubdirectory("locks");
    if (locks) usingState(() => accessSync(dirname(locks), constants.W_OK));
    return { path, works: true, summary: locks ? `${path} is private and writable` : `${path} holds no objects yet` };
  } catch (error) {
    const { works, summary, hint } = failedDiagnosis(error);
    return { path, works, summary, hint };
  }
}
