import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { bestInterleaved, execute, hitctl, root } from "./support/measure.js";

/** The first release, which reads no machine code and does not check which files run. */
const RELEASE = "61b17bb";

export default async function userProbes({ quick, rounds, scratch }) {
  const names = Array.from({ length: quick ? 200 : 2000 }, (_, i) => `many_${i}`);
  const functions = names.map((name, i) => `int ${name}(int x) { if (x > ${i}) sink = x; return sink + ${i}; }`);
  const [source, program] = [join(scratch, "many.c"), join(scratch, "many")];
  writeFileSync(source, ["volatile int sink;", ...functions, "int main(void) {}"].join("\n"));
  execute(["cc", "-O2", "-o", program, source]);
  const released = join(execute([join(root, "test/guest/prepare"), `release-${RELEASE}`]).stdout.trim(), "bin/hitctl");

  /** From hitctl's start to the command's. Each build has its own state, and so its own caches. */
  const untilStart = (build, kind) => () => {
    const env = { ...process.env, HITCTL_STATE_DIR: join(scratch, build === hitctl ? "state" : "released") };
    const began = Date.now();
    const run = [build, "run", "-o", "/dev/null", "-e", `${kind}:${program}:many_*`, "--", "date", "+%s%3N"];
    return Number(execute(run, { env }).stdout) - began;
  };
  const figures = [];
  for (const kind of ["uprobe", "uretprobe"]) {
    const times = await bestInterleaved(rounds, {
      value: untilStart(hitctl, kind),
      peerValue: untilStart(released, kind),
    });
    const name = `Attaching a \`${kind}\` to ${names.length.toLocaleString("en-US")} functions`;
    figures.push({ name, unit: "ms", peer: "the first release", ...times, atMost: 1 });
  }
  return figures;
}
