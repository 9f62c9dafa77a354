import { spawnSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { cpus, release, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { hitctl, root } from "./support/measure.js";

const { values, positionals } = parseArgs({ options: { quick: { type: "boolean" } }, allowPositionals: true });
const available = readdirSync(join(root, "bench"))
  .filter((file) => file.endsWith(".js") && file !== "main.js")
  .map((file) => file.slice(0, -3));
const unknown = positionals.find((name) => !available.includes(name));
if (unknown) {
  console.error(`there is no benchmark '${unknown}'; choose from ${available.join(", ")}`);
  process.exit(2);
}

// Each slows the start of every Node process, the baseline's included.
delete process.env.NODE_EXTRA_CA_CERTS;
delete process.env.NODE_OPTIONS;

const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

function tableRow({ name, unit, value, peer, peerValue, ratio, margin, atMost, atLeast }) {
  const result = ratio ?? (peer ? value / peerValue : value);
  const met = result <= (atMost ?? Infinity) && result >= (atLeast ?? -Infinity);
  const bound = atMost === undefined ? atLeast && `at least ${atLeast}` : `at most ${atMost}`;
  const target = bound ? `${bound}${peer ? "" : ` ${unit}`}${met ? "" : ", **missed**"}` : "";
  const within = margin === undefined ? "" : ` ± ${margin.toFixed(2)}`;
  const shown = result > 0 && result < 0.01 ? result.toPrecision(2) : result.toFixed(2);
  const beside = peer ? [`${peer}: ${number(peerValue)} ${unit}`, shown + within] : ["", ""];
  return `| ${[name, `${number(value)} ${unit}`, ...beside, target].join(" | ")} |`;
}

console.log(`${cpus().length} x ${cpus()[0].model}, Linux ${release()}, Node ${process.versions.node}\n`);
console.log("| Figure | hitctl | Beside | Ratio | Target |\n|---|---|---|---|---|");
const tables = [];
for (const name of positionals.length > 0 ? positionals : available) {
  const scratch = mkdtempSync(join(tmpdir(), "hitctl-bench-"));
  process.env.HITCTL_STATE_DIR = join(scratch, "state");
  try {
    const { default: measure } = await import(`./${name}.js`);
    const figures = await measure({ quick: Boolean(values.quick), rounds: values.quick ? 2 : 15, scratch });
    for (const figure of figures) {
      if (figure.table) tables.push(figure.table);
      else console.log(tableRow(figure));
    }
  } catch (error) {
    console.error(`${name} could not be measured: ${error.message}`);
    process.exitCode = 1;
  } finally {
    for (const command of ["notifier remove --all", "counter destroy --all", "holder stop"]) {
      spawnSync(hitctl, command.split(" "));
    }
    rmSync(scratch, { recursive: true, force: true });
  }
}
for (const table of tables) console.log(`\n${table}`);
