import { describe, expect } from "vitest";
import { isGuest } from "../../support/index.js";
import { Refusal } from "../subject.js";
import { bpf, lttng, perf, ptrace, ust } from "./adapters.js";
import { indexCases } from "./cases/indexes.js";
import { keyCases } from "./cases/keys.js";
import { lifetimeCases } from "./cases/lifetime.js";
import { refusals } from "./refusals.js";
import { ContractSubject } from "./subject.js";

const cases = { ...keyCases, ...indexCases, ...lifetimeCases };

/** Checks every case on one back end: it gives the known answers, or refuses just as the table says. */
function contract(makeAdapter, version) {
  describe([makeAdapter.name, version].join(" ").trim(), () => {
    const adapter = makeAdapter(version);
    for (const [name, check] of Object.entries(cases)) {
      const listed = refusals[adapter.backend].find((row) => row.cases.test(name));
      adapter.test(name, async (box) => {
        const checked = check(new ContractSubject(box, adapter));
        if (!listed) return checked;
        await expect(checked, listed.limit).rejects.toThrow(Refusal);
        await expect(checked, listed.limit).rejects.toThrow(listed.message);
      });
    }
  });
}

if (process.env.HITCTL_TEST_LTTNG) {
  contract(lttng, process.env.HITCTL_TEST_LTTNG);
} else if (isGuest) {
  contract(bpf);
} else {
  for (const adapter of [bpf, ptrace, perf]) contract(adapter);
  for (const version of ["2.13", "2.16"]) contract(ust, version);
}
