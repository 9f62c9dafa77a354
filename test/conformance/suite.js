import { readFileSync } from "node:fs";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { isGuest, isRoot, Sandbox, skipBecause } from "../support/index.js";
import { counterCases } from "./cases/counters.js";
import { notifierCases } from "./cases/notifiers.js";
import { probeCases } from "./cases/probes.js";
import { runCases } from "./cases/run.js";
import { Refusal, Subject } from "./subject.js";

/** Each is a function of a Subject, or { check, guest, architecture }. */
const cases = { ...runCases, ...probeCases, ...counterCases, ...notifierCases };

/** Checks every case on one back end: it gives the known counts, or refuses just as its table says. */
export function conformanceSuite(backend, { version, unprivileged = false, onlyGuestCases = false, leftOut }) {
  const table = JSON.parse(readFileSync(new URL(`refusals/${backend}.json`, import.meta.url), "utf8"));
  const refusals = table.filter(({ versions }) => !versions || versions.includes(version));

  describe([backend, version].join(" ").trim(), () => {
    let subject;
    beforeAll(() => void (subject = new Subject(new Sandbox({ unprivileged }), backend)));
    afterAll(() => subject.box.close());

    test("the table names real cases, and the limit behind each refusal", () => {
      expect(table.flatMap((row) => row.cases).filter((name) => !(name in cases))).toEqual([]);
      expect(table.filter(({ code, message, limit }) => !code || !message || !limit)).toEqual([]);
    });

    for (const [name, definition] of Object.entries(cases)) {
      const { check = definition, guest, architecture = process.arch } = definition;
      if ((onlyGuestCases && !guest) || leftOut?.test(name)) continue;
      test(name, async (context) => {
        if (guest && !isGuest && !unprivileged) context.skip("runs in the test guest: npm run test:guest");
        if (architecture !== process.arch) context.skip(`runs on ${architecture}`);
        if (!unprivileged && !isRoot) skipBecause(context, "needs root");
        context.onTestFinished(() => subject.endTargets());
        const refusal = await check(subject).catch((error) => {
          if (error instanceof Refusal) return { code: error.code, message: error.message };
          throw error;
        });
        const listed = refusals.find((row) => row.cases.includes(name));
        const expected = listed && { code: listed.code, message: expect.stringContaining(listed.message) };
        expect(refusal, `the refusal that refusals/${backend}.json lists`).toEqual(expected);
      });
    }
  });
}
