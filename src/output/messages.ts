import { inspect } from "node:util";
import type { HitctlError } from "../common/errors.ts";
import { lineBreak } from "../common/open-line.ts";
import { printable } from "./escape.ts";
import { jsonDocument } from "./json.ts";
import { stderr } from "./sink.ts";
import type { ErrorJson } from "./json-members.ts";

export type FailureJson = { error: ErrorJson & { excerpt?: string } };

function say(text: string): void {
  try {
    stderr.write(text);
  } catch {
    // There is nowhere left to say so.
  }
}

/** Ends the line that a workload may have left unfinished on stderr. */
export const startLine = (): void => say(lineBreak());

/** One line for the user, on stderr. */
export const notice = (message: string): void =>
  say(`${stderr.isTerminal ? lineBreak() : ""}hitctl: ${printable(message)}\n`);

export function printError(error: HitctlError, asJson: boolean): void {
  const { code, message, hint, excerpt } = error;
  startLine();
  if (asJson) {
    say([...jsonDocument({ error: { code, message, hint, excerpt } } satisfies FailureJson)].join(""));
  } else if (excerpt === undefined) {
    notice(`${message}; ${hint} [${code}]`);
  } else {
    notice(`${message} [${code}]`);
    for (const line of [...excerpt.split("\n"), hint]) say(`  ${printable(line)}\n`);
  }
  if (process.env.HITCTL_DEBUG) {
    say(`${inspect(error, { depth: 4, maxStringLength: null }).split("\n").map(printable).join("\n")}\n`);
  }
}
