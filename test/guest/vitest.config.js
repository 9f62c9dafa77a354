import { defineConfig } from "vitest/config";

const plainGuest = {
  include: ["test/{kernel,conformance,guest}/**/*.test.js"],
  // The host has run the contract suite on bpf.
  exclude: [
    "test/guest/{lttng,lockdown,systemd,arm64}/**",
    ...(process.env.HITCTL_TEST_THOROUGH ? [] : ["test/conformance/contract/**"]),
  ],
};
const lockdownGuest = { include: ["test/guest/lockdown/*.test.js"] };
const systemdGuest = { include: ["test/guest/systemd/*.test.js"] };
const arm64Guest = {
  include: ["test/conformance/*.test.js", "test/docs/recipes.test.js", "test/guest/arm64/*.test.js"],
};
const lttngGuest = {
  include: ["test/{conformance,guest/lttng}/**/*.test.js"],
  // These start hundreds of processes, at seconds each.
  exclude: process.env.HITCTL_TEST_THOROUGH ? [] : ["test/guest/lttng/faults.test.js"],
};

const { HITCTL_TEST_LOCKDOWN, HITCTL_TEST_LTTNG, HITCTL_TEST_SYSTEMD } = process.env;
const ownGuest =
  (process.arch === "arm64" && arm64Guest) ||
  (HITCTL_TEST_LOCKDOWN && lockdownGuest) ||
  (HITCTL_TEST_SYSTEMD && systemdGuest);

export default defineConfig({
  test: {
    ...(ownGuest || (HITCTL_TEST_LTTNG ? lttngGuest : plainGuest)),
    // A thorough run adds tests that are sized for the host, such as 32 commands beside a flood.
    testTimeout: process.env.HITCTL_TEST_THOROUGH ? 1_800_000 : 300_000,
    hookTimeout: 300_000,
    // Tests here probe the whole system and take CPUs offline, so they run one at a time.
    maxWorkers: 1,
    // Starting a worker for each file takes seconds under emulation.
    isolate: false,
    pool: "forks",
  },
});
