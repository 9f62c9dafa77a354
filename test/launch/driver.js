/** Takes the place of hitctl behind bin/hitctl, to try each way of starting a workload with no back end. */
import { readFileSync, writeSync } from "node:fs";
import { exit } from "../../src/output/exit.ts";
import { prepareWorkload } from "../../src/workload/create.ts";

const split = process.argv.indexOf("--");
const has = (flag) => process.argv.slice(2, split).includes(flag);
const report = (fact) => writeSync(2, `${JSON.stringify(fact)}\n`);

async function start(workload) {
  const options = has("--env") ? { env: { ADDED: "new", REPLACED: "new" } } : {};
  if (!has("--stopped")) return workload.start(options);
  const stopped = await workload.startStopped(options);
  if (has("--describe")) {
    const read = (name) => readFileSync(`/proc/${stopped.pid}/${name}`, "utf8");
    report({ comm: read("comm"), state: /State:\s(.)/.exec(read("status"))?.[1] });
  }
  if (has("--abandon")) {
    stopped.abandon();
    process.exit(0);
  }
  stopped.resume();
  return stopped;
}

async function main() {
  // Using the stream makes a pipe non-blocking.
  if (has("--touch-stdout")) process.stdout.write("");
  const workload = prepareWorkload({
    argumentCount: process.argv.length - split - 1,
    waitTree: has("--wait-tree"),
    stdoutToStderr: has("--join"),
  });
  if (has("--twice")) report(await (await start(workload)).wait());
  const end = await (await start(workload)).wait();
  report(end);
  return end.status;
}

main().then(exit, ({ code, message }) => {
  report({ error: { code, message } });
  process.exit(code === "COMMAND_NOT_FOUND" ? 127 : code === "CANNOT_EXECUTE" ? 126 : 125);
});
