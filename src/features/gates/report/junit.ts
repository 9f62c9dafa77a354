/** A verdict as a JUnit XML report: a test case for the command, for exactness, for each limit and for each key. */
import type { HitctlError } from "../../../common/errors.ts";
import type { GatedOutcome } from "../gates.ts";
import type { CheckResult } from "../limits.ts";
import type { Verdict } from "../verdict.ts";
import { statisticName } from "./statistics.ts";
import { printable, unicodeEscape } from "../../../output/escape.ts";
import { changeText, endText, inexactText, limitText } from "./wording.ts";
import { keyText } from "../../../counting/selection.ts";

interface TestCase {
  group: string;
  /** The same in every run, so that a CI server can follow it. */
  name: string;
  outcome: "passed" | "failed" | "skipped";
  text: string;
}

const COMMAND_CASE = "the command succeeds";

const entities: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;" };

/** XML has no way at all to write controls, U+FFFE and U+FFFF. */
const xmlText = (text: string): string =>
  printable(text).replace(/[&<>"'\ufffe\uffff]/g, (character) => entities[character] ?? unicodeEscape(character));

const outcomeIf = (passed: boolean): TestCase["outcome"] => (passed ? "passed" : "failed");

function testCases(outcome: GatedOutcome, verdict: Verdict): TestCase[] {
  const end = outcome.interruption ?? outcome.end;
  const { exactness, limits, baseline } = verdict;
  const faults = exactness.faults.map(({ message }) => message).join("; ");
  const exactText = exactness.passed ? faults || "the result is exact" : `${faults}: ${inexactText(verdict)}`;
  // An undecided check is skipped where the case for exactness fails for it. Otherwise it has to fail by itself.
  const checkCase = (group: string, name: string, result: CheckResult, text: string): TestCase => {
    const isSkipped = result === "undecided" && !exactness.passed;
    return { group, name, outcome: isSkipped ? "skipped" : outcomeIf(result === "pass"), text };
  };
  return [
    ...(end ? [{ group: "run", name: COMMAND_CASE, outcome: outcomeIf(end.status === 0), text: endText(end) }] : []),
    { group: "run", name: "the result is exact", outcome: outcomeIf(exactness.passed), text: exactText },
    ...limits.map((check) =>
      checkCase(
        check.kind,
        check.statistic === undefined ? check.glob : statisticName(check),
        check.result,
        limitText(check),
      ),
    ),
    ...(baseline?.keys ?? []).map((check) =>
      checkCase("baseline", keyText(check.key), check.result, changeText(check)),
    ),
  ];
}

function* suite(cases: readonly TestCase[], seconds: number): Iterable<string> {
  const failures = cases.filter(({ outcome }) => outcome === "failed").length;
  const skipped = cases.filter(({ outcome }) => outcome === "skipped").length;
  const totals = `name="hitctl" tests="${cases.length}" failures="${failures}" errors="0" time="${seconds.toFixed(3)}"`;
  yield `<?xml version="1.0" encoding="UTF-8"?>\n<testsuites ${totals}>\n  <testsuite ${totals} skipped="${skipped}">\n`;
  // CI servers show only one of two cases with the same name.
  const uses = new Map<string, number>();
  for (const { group, name, outcome, text } of cases) {
    const use = (uses.get(`${group} ${name}`) ?? 0) + 1;
    uses.set(`${group} ${name}`, use);
    const words = xmlText(text);
    const body = {
      passed: `<system-out>${words}</system-out>`,
      failed: `<failure message="${words}" type="${group}">${words}</failure>`,
      skipped: `<skipped message="${words}"/>`,
    }[outcome];
    const title = xmlText(use > 1 ? `${name} (${use})` : name);
    yield `    <testcase classname="hitctl.${group}" name="${title}" time="0">${body}</testcase>\n`;
  }
  yield "  </testsuite>\n</testsuites>\n";
}

export const junitReport = (outcome: GatedOutcome, verdict: Verdict): Iterable<string> =>
  suite(testCases(outcome, verdict), outcome.seconds);

/** For a run that came to no verdict. */
export const junitFailure = ({ code, message, hint }: HitctlError): Iterable<string> =>
  suite([{ group: "run", name: COMMAND_CASE, outcome: "failed", text: `${message}; ${hint} [${code}]` }], 0);
