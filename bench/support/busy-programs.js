import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { execute, root } from "./measure.js";

const PYTHON = `
import json, re, sys
for _ in range(int(sys.argv[1])):
    text = json.dumps([{"id": i, "name": str(i)} for i in range(50000)])
    sorted(json.loads(text), key=lambda row: row["name"])
    re.findall(r"[0-9]+", text)`;

const sql = (rounds) => `
  create table t as with recursive n(i) as (select 1 union all select i + 1 from n where i < ${rounds * 70_000})
    select i, hex(randomblob(8)) name from n;
  create index names on t(name);
  select count(distinct substr(name, 1, 5)) from t;`;

/** It compresses a file for a client of its own socket, which then tells it to end. The client is not sampled. */
function nginx(scratch, rounds) {
  const [conf, socket, pid] = ["conf", "sock", "pid"].map((end) => join(scratch, `nginx.${end}`));
  writeFileSync(join(scratch, "page.html"), Array.from({ length: 8000 }, (_, i) => (i * 7919) % 100_003).join(" "));
  writeFileSync(
    conf,
    `daemon off; master_process off; pid ${pid}; events {}
     http { access_log off; gzip on; server { listen unix:${socket}; root ${scratch}; } }`,
  );
  const client = `until [ -S "$1" ]; do sleep 0.005; done
    curl -s --compressed --unix-socket "$1" "http://localhost/page.html?[1-${rounds * 80}]" >/dev/null; kill $(cat "$2")`;
  return {
    command: ["/usr/sbin/nginx", "-e", "stderr", "-c", conf],
    startClient: () => spawn("timeout", ["120", "sh", "-c", client, "sh", socket, pid], { stdio: "ignore" }),
  };
}

/** Programs without frame pointers, but for Go's, by name. Each works for about a tenth of a second a round. */
export function busyPrograms(scratch, rounds) {
  const built = (extension, compiler) => {
    const program = join(scratch, `words-${extension}`);
    execute([...compiler, "-o", program, join(root, `bench/support/words/words.${extension}`)]);
    return { command: [program, String(rounds)] };
  };
  return {
    python3: { command: ["/usr/bin/python3", "-c", PYTHON, String(rounds)] },
    sqlite3: { command: ["sqlite3", ":memory:", sql(rounds)] },
    nginx: nginx(scratch, rounds),
    "C++": built("cpp", ["g++", "-O2"]),
    Rust: built("rs", ["rustc", "-O"]),
    Go: built("go", ["go", "build"]),
  };
}

/** Runs one of them under a tool, which is the words before its command, and gives the wall time in ms. */
export async function runUnder(tool, { command, startClient }) {
  const client = startClient?.();
  const ended = client && once(client, "exit");
  const { ms } = execute([...tool, ...command]);
  await ended;
  return ms;
}
