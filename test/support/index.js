export * from "./kernel-test.js";
export * from "./on-demand.js";
export * from "./paths.js";
export * from "./sandbox.js";
export * from "./workloads.js";
