import { describe, expect } from "vitest";
import { isGuest, isThorough } from "../../support/index.js";
import { Refusal } from "../subject.js";
import { bpf, lttng, perf, ptrace, ust } from "./adapters.js";
import { indexCases } from "./cases/indexes.js";
import { keyCases } from "./cases/keys.js";
import { lifetimeCases } from "./cases/lifetime.js";
import { refusals } from "./refusals.js";
import { ContractSubject } from "./subject.js";

const cases = { ...keyCases, ...indexCases, ...lifetimeCases };

/**
 * A hitctl process takes seconds in the guest. So in a usual run, the cases that do not depend on how the tracer counts
 * are shared out between its two versions.
 */
const usuallyOnlyOn = {
  2.13: /^(keys: zeros|indexes:|32 bits: a CPU|lost objects:|error counters:)/,
  2.16: /^(keys: hits past|global value:|32 bits: the global|resets:|caveats:|rules: counts stay)/,
};

/** Checks the cases on one back end: it gives the known answers, or refuses just as the table says. */
function contract(makeAdapter, version, leftOut) {
  describe([makeAdapter.name, version].join(" ").trim(), () => {
    const adapter = makeAdapter(version);
    for (const [name, check] of Object.entries(cases)) {
      if (leftOut?.test(name)) continue;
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

const lttngVersion = process.env.HITCTL_TEST_LTTNG;

if (lttngVersion) {
  contract(lttng, lttngVersion, isThorough ? undefined : usuallyOnlyOn[lttngVersion === "2.13" ? "2.16" : "2.13"]);
} else if (isGuest) {
  contract(bpf);
} else {
  for (const adapter of [bpf, ptrace, perf]) contract(adapter);
  for (const version of ["2.13", "2.16"]) contract(ust, version);
}
