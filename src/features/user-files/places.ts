/** Errors that name a file and a line. A place is written `budget.yaml:3`. */
import { HitctlError, type ErrorCode } from "../../common/errors.ts";

/** Probes and expressions from files, each with its place. */
export type Places = [text: string, place: string][];

export const badFile = (place: string, message: string, hint: string): HitctlError =>
  new HitctlError("BAD_FILE", `${place}: ${message}`, { hint });

/** `error` again, as the fault of the line at `place`. */
export function placed(error: unknown, place: string, code?: ErrorCode): unknown {
  if (!(error instanceof HitctlError)) return error;
  const { message, hint, excerpt } = error;
  return new HitctlError(code ?? error.code, `${place}: ${message}`, { hint, excerpt, cause: error });
}

/** Runs `action`, which knows nothing of files, and blames what it throws on the line at `place`. */
export function blaming<T>(place: string, action: () => T, code?: ErrorCode): T {
  try {
    return action();
  } catch (error) {
    throw placed(error, place, code);
  }
}

/** An error that was reworded on its way up has the first one as its cause. */
const subjectOf = (error: unknown): string | undefined =>
  error instanceof HitctlError ? (error.subject ?? subjectOf(error.cause)) : undefined;

/** Only a back end can tell that a probe matches nothing, or an event lacks a field. This adds the line to blame. */
export const blamingLines = <T>(places: Places, work: Promise<T>): Promise<T> =>
  work.catch((error: unknown) => {
    const [, place] = places.find(([text]) => text === subjectOf(error)) ?? [];
    throw place === undefined ? error : placed(error, place);
  });
