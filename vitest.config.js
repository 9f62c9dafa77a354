import { defineConfig } from "vitest/config";

export default defineConfig({
  test: {
    include: ["test/**/*.test.js"],
    exclude: ["test/guest/**"],
    testTimeout: 120_000,
    hookTimeout: 120_000,
    pool: "forks",
    // Many tests wait more than they compute, so no CPU is kept free for Vitest itself.
    maxWorkers: "100%",
    globalSetup: ["test/support/global-setup.js"],
  },
});
