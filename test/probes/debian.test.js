/** Debian's own stripped programs, each as a private copy, against a count that the program itself gives. */
import { copyFileSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { expect } from "vitest";
import { kernelTest, NOBODY, until } from "../support/index.js";
import { codesOf, shell } from "./support.js";

const bothEnds = (file, name) => ["-e", `uprobe:${file}:${name}`, "-e", `uretprobe:${file}:${name}`];
const counts = (result) => [...result.rows.map(({ value }) => value), ...codesOf(result)];

kernelTest("nginx's workers handle as many requests as they log", { programs: ["nginx"] }, async (box) => {
  await shell(box, "cp $(command -v nginx) .");
  const socket = box.path("http");
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path tmp;`);
  const http = `access_log access.log; ${temporary.join(" ")} server { listen unix:${socket}; return 200; }`;
  writeFileSync(box.path("conf"), `daemon off; pid pid; worker_processes 2; events {} http { ${http} }`);
  const probes = bothEnds("./nginx", "ngx_http_process_request");
  const run = box.start(["run", "--json", ...probes, "--", "./nginx", "-p", box.dir, "-c", "conf", "-e", "stderr"]);
  await until(() => readdirSync(box.dir).includes("pid"));
  for (let i = 0; i < 150; i++)
    await new Promise((done) => get({ socketPath: socket }, (reply) => reply.resume().on("end", done)));
  process.kill(Number(readFileSync(box.path("pid"), "utf8")), "SIGTERM");
  const result = JSON.parse((await run.done).stdout);
  const logged = readFileSync(box.path("access.log"), "utf8").split("\n").length - 1;
  expect([logged, ...counts(result)]).toEqual([150, logged, logged]);
});

kernelTest("PostgreSQL plans as many statements as it logs plans", { programs: ["pg_lsclusters"] }, async (box) => {
  const bin = `/usr/lib/postgresql/${readdirSync("/usr/lib/postgresql")[0]}/bin`;
  const asNobody = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];
  copyFileSync(`${bin}/postgres`, box.path("postgres"));
  await shell(box, `mkdir data && chown ${NOBODY} data && ${asNobody.join(" ")} ${bin}/initdb -N --locale=C data`);
  const input = "select count(*) from pg_class;\nselect 1 / 0;\n".repeat(20);
  const server = [...asNobody, "./postgres", "--single", "-D", "data", "-c", "log_planner_stats=on", "postgres"];
  const { stdout, stderr } = await box.ok(
    ["run", "--json", ...bothEnds("./postgres", "standard_planner"), "--", ...server],
    { input },
  );
  // The division fails while it is planned, and leaves the function by longjmp.
  const [planned, failed] = [/PLANNER STATISTICS/g, /division by zero/g].map((line) => stderr.match(line).length);
  expect([planned, ...counts(JSON.parse(stdout))]).toEqual([20, planned + failed, planned]);
});

kernelTest("Python compiles as many sources as its audit hook sees", { programs: ["python3"] }, async (box) => {
  copyFileSync("/usr/bin/python3", box.path("python"));
  const script = `
import sys
seen = []
sys.addaudithook(lambda event, arguments: event == "compile" and seen.append(1))
for i in range(120): compile(str(i), "<text>", "eval")
print("compiled", len(seen))`;
  const args = [
    "run",
    "--json",
    ...bothEnds("./python", "Py_CompileStringObject"),
    "--",
    "./python",
    "-IS",
    "-c",
    script,
  ];
  const { stdout, stderr } = await box.ok(args);
  const compiled = Number(/compiled (\d+)/.exec(stderr)[1]);
  expect([compiled, ...counts(JSON.parse(stdout))]).toEqual([120, compiled, compiled]);
});
