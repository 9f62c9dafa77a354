import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";
import { BaseSequencer } from "vitest/node";

/** Each of these takes a minute or more. Vitest goes by a file's size, and would leave one to run alone at the end. */
const longest = ["faults/bpf", "terminal/streams", "terminal/examples", "faults/waits"];
const isLong = ({ moduleId }) => Number(longest.some((name) => moduleId.endsWith(`test/${name}.test.js`)));

class LongestFirst extends BaseSequencer {
  async sort(files) {
    return (await super.sort(files)).toSorted((a, b) => isLong(b) - isLong(a));
  }
}

export default defineConfig({
  test: {
    include: ["test/**/*.test.js"],
    exclude: ["test/guest/**"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    pool: "forks",
    // Many tests wait more than they compute, so there is a worker more than there are CPUs.
    maxWorkers: availableParallelism() + 1,
    sequence: { sequencer: LongestFirst },
    globalSetup: ["test/support/global-setup.js"],
  },
});
