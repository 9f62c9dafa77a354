/** Runs the shell lines of the manual's CI jobs, as the user without root that a runner is. */
import { chownSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { parse } from "yaml";
import { checkout, cliTest, workload } from "../support/index.js";
import { read } from "./support.js";

const manual = readFileSync(join(checkout, "docs/guides/gates.md"), "utf8");
const exampleUnder = (heading) => parse(/```yaml\n(.*?)```/s.exec(manual.split(`### ${heading}\n`)[1])[1]);

/** Each gives the lines of the job that saves, and of the job that compares. */
const services = {
  "GitHub Actions": ({ jobs }) =>
    ["push", "pull_request"].map((event) =>
      jobs.counts.steps.flatMap((step) =>
        step.run && (step.if ?? `'${event}'`).includes(`'${event}'`) ? step.run : [],
      ),
    ),
  "GitLab CI": (jobs) => [jobs["save-counts"].script, jobs["compare-counts"].script],
};

/** A project whose one dependency is a local package with the command `hitctl`, so that npm needs no network. */
function makeProject(box) {
  const script = (name, text) => writeFileSync(box.path(name), `#!/bin/sh\n${text}\n`, { mode: 0o755 });
  mkdirSync(box.path("tool"));
  writeFileSync(box.path("tool/package.json"), '{"name":"hitctl","version":"1.0.0","bin":"run"}');
  script("tool/run", `exec ${join(checkout, "bin/hitctl")} "$@"`);
  writeFileSync(box.path("package.json"), '{"devDependencies":{"hitctl":"file:tool"}}');
  const packages = {
    "": { devDependencies: { hitctl: "file:tool" } },
    "node_modules/hitctl": { resolved: "tool", link: true },
    tool: { name: "hitctl", version: "1.0.0", dev: true, bin: { hitctl: "run" } },
  };
  writeFileSync(box.path("package-lock.json"), JSON.stringify({ lockfileVersion: 3, packages }));
  // npm sets the command's mode, which only its owner may do.
  const { uid, gid } = statSync(box.dir);
  chownSync(box.path("tool/run"), uid, gid);
  return (...flags) => script("test.sh", `exec ${workload("ledger", { flags })}`);
}

for (const [service, linesOf] of Object.entries(services)) {
  cliTest(
    `${service}: main saves, and a pull request is compared`,
    { unprivileged: true, programs: ["npx"] },
    async (box) => {
      const [saving, comparing] = linesOf(exampleUnder(service));
      const checkOut = makeProject(box);
      const env = {
        HOME: box.dir,
        GITHUB_STEP_SUMMARY: "report",
        npm_config_offline: "true",
        npm_config_audit: "false",
      };
      const run = (lines) => box.sh(["set -e", ...lines].join("\n"), { env });

      checkOut();
      expect(await run(saving)).toMatchObject({ status: 0 });
      expect(await run(comparing)).toMatchObject({ status: 0, stderr: expect.stringContaining("tests: gate passed") });
      checkOut("-DREGRESSED");
      expect(await run(comparing)).toMatchObject({ status: 123 });
      expect(read(box, service === "GitLab CI" ? "hitctl.xml" : "report")).toContain("main (ledger.c:501)");
    },
  );
}
