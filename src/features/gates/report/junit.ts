/** A verdict as a JUnit XML report: a test case for the command, for exactness, for each limit and for each key. */
import type { HitctlError } from "../../../common/errors.ts";
import type { CheckResult } from "../limits.ts";
import type { Judgement } from "../outcome.ts";
import { explanationNotes, sourceLines, subjectText } from "./explanation.ts";
import type { Verdict } from "../verdict.ts";
import { statisticName } from "./statistics.ts";
import { printable, unicodeEscape } from "../../../output/escape.ts";
import { changeText, earlierAttempts, endText, inexactText, limitText, platformLines } from "./wording.ts";
import { keyText } from "../../../counting/selection.ts";

interface TestCase {
  group: string;
  /** The same in every run, so that a CI server can follow it. */
  name: string;
  outcome: "passed" | "failed" | "skipped";
  text: string;
  /** Lines that follow the text of a failure. */
  details?: string[];
}

type Check = { result: CheckResult; isIgnored?: boolean; glob?: string };

const COMMAND_CASE = "the command succeeds";

const entities: Record<string, string> = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;" };

/** XML has no way at all to write controls, U+FFFE and U+FFFF. */
const xmlText = (text: string): string =>
  printable(text).replace(/[&<>"'\ufffe\uffff]/g, (character) => entities[character] ?? unicodeEscape(character));

const outcomeIf = (passed: boolean): TestCase["outcome"] => (passed ? "passed" : "failed");

function testCases(outcome: Judgement, verdict: Verdict): TestCase[] {
  const end = outcome.interruption ?? outcome.end;
  const { exactness, limits, baseline } = verdict;
  const faults = exactness.faults.map(({ message }) => message).join("; ");
  const exactText = exactness.passed ? faults || "the result is exact" : `${faults}: ${inexactText(verdict)}`;
  const { explanation } = outcome;
  const detailsOf = (group: string, subject: string): string[] => [
    ...(explanation?.keys ?? [])
      .filter((one) => subjectText(one) === subject && (one.key !== undefined) === (group === "baseline"))
      .flatMap(sourceLines),
    ...(explanation ? explanationNotes(explanation) : []),
    ...(group === "baseline" ? platformLines(outcome) : []),
  ];
  // An undecided check is skipped where the case for exactness fails for it. Otherwise it has to fail by itself.
  const checkCase = (group: string, name: string, check: Check, text: string): TestCase => {
    const { result, isIgnored, glob = name } = check;
    const isSkipped = isIgnored || (result === "undecided" && !exactness.passed);
    const details = result === "fail" ? [...new Set(detailsOf(group, glob))] : [];
    return { group, name, outcome: isSkipped ? "skipped" : outcomeIf(result === "pass"), text, details };
  };
  return [
    ...(end ? [{ group: "run", name: COMMAND_CASE, outcome: outcomeIf(end.status === 0), text: endText(end) }] : []),
    { group: "run", name: "the result is exact", outcome: outcomeIf(exactness.passed), text: exactText },
    ...earlierAttempts(outcome).map((text, i): TestCase => ({
      group: "retry",
      name: `attempt ${i + 1}`,
      outcome: "skipped",
      text,
    })),
    ...limits.map((check) =>
      checkCase(check.kind, check.statistic === undefined ? check.glob : statisticName(check), check, limitText(check)),
    ),
    ...(baseline?.keys ?? []).map((check) => checkCase("baseline", keyText(check.key), check, changeText(check))),
  ];
}

function* suite(cases: readonly TestCase[], seconds: number, label: string | undefined): Iterable<string> {
  const suiteName = xmlText(label === undefined ? "hitctl" : `hitctl.${label}`);
  const failures = cases.filter(({ outcome }) => outcome === "failed").length;
  const skipped = cases.filter(({ outcome }) => outcome === "skipped").length;
  const totals = `name="${suiteName}" tests="${cases.length}" failures="${failures}" errors="0" time="${seconds.toFixed(3)}"`;
  yield `<?xml version="1.0" encoding="UTF-8"?>\n<testsuites ${totals}>\n  <testsuite ${totals} skipped="${skipped}">\n`;
  // CI servers show only one of two cases with the same name.
  const uses = new Map<string, number>();
  for (const { group, name, outcome, text, details = [] } of cases) {
    const use = (uses.get(`${group} ${name}`) ?? 0) + 1;
    uses.set(`${group} ${name}`, use);
    const words = xmlText(text);
    const body = {
      passed: `<system-out>${words}</system-out>`,
      failed: `<failure message="${words}" type="${group}">${[words, ...details.map(xmlText)].join("\n")}</failure>`,
      skipped: `<skipped message="${words}"/>`,
    }[outcome];
    const title = xmlText(use > 1 ? `${name} (${use})` : name);
    yield `    <testcase classname="${suiteName}.${group}" name="${title}" time="0">${body}</testcase>\n`;
  }
  yield "  </testsuite>\n</testsuites>\n";
}

export const junitReport = (outcome: Judgement, verdict: Verdict): Iterable<string> =>
  suite(testCases(outcome, verdict), outcome.seconds, outcome.name);

/** For a run that came to no verdict. */
export const junitFailure = ({ code, message, hint }: HitctlError, name: string | undefined): Iterable<string> =>
  suite([{ group: "run", name: COMMAND_CASE, outcome: "failed", text: `${message}; ${hint} [${code}]` }], 0, name);
