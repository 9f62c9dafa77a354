import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Each kind of regression, and the calls of which one must fail the gate for it to count as caught. */
export const KINDS = {
  fsync: { title: "fsync in a loop", calls: ["fsync", "fdatasync"] },
  unbuffered: { title: "Unbuffered writes", calls: ["write"] },
  query: { title: "A query for each row", calls: ["fcntl", "pread64", "read", "write", "writev"] },
  process: { title: "A process for each file", calls: ["execve"] },
};

/**
 * By workload and kind: a file, and pairs of a text in it and its replacement. In compiled code, a comment marks the line
 * that `--explain` must name.
 */
export const REGRESSIONS = {
  make: {
    fsync: ["import.c", ["fflush(journal);", "fflush(journal);\n    fsync(fileno(journal)); // planted"]],
    unbuffered: ["report.c", ["ids[i], cents[i]);", "ids[i], cents[i]);\n    fflush(report); // planted"]],
    query: [
      "report.c",
      [
        `fprintf(report, "%d %d\\n", ids[i], cents[i]);`,
        `sqlite3_stmt *one = prepare(db, "select cents from sales where id = ?");
    sqlite3_bind_int(one, 1, ids[i]);
    sqlite3_step(one); // planted
    fprintf(report, "%d %d\\n", ids[i], sqlite3_column_int(one, 0));
    sqlite3_finalize(one);`,
      ],
    ],
    process: [
      "import.c",
      [
        "fclose(file);",
        `fclose(file);
    char command[256];
    snprintf(command, sizeof command, "test -s %s", paths[i]);
    if (system(command) != 0) errx(1, "%s is empty", paths[i]); // planted`,
      ],
    ],
  },
  pytest: {
    fsync: ["ledger.py", ["        os.fsync(journal)", "            os.fsync(journal)"]],
    unbuffered: ["ledger.py", [`open(path, "w")`, `open(path, "w", buffering=1)`]],
    query: [
      "ledger.py",
      [
        `for sale, cents in db.execute("select id, cents from sales order by id").fetchall():`,
        `for (sale,) in db.execute("select id from sales order by id").fetchall():
            (cents,) = db.execute("select cents from sales where id = ?", [sale]).fetchone()`,
      ],
    ],
    process: [
      "ledger.py",
      ["import sqlite3", "import sqlite3\nimport subprocess"],
      ["for path in paths:", `for path in paths:\n            subprocess.run(["test", "-s", path])`],
    ],
  },
  npm: {
    fsync: ["ledger.js", ["${rows.length}\\n`);", "${rows.length}\\n`);\n      await journal.sync();"]],
    unbuffered: ["ledger.js", [`writeFile(path, lines.join(""))`, "writeFile(path, lines)"]],
    query: [
      "ledger.js",
      [
        "const off = await discounts(url, customers);",
        "const off = [];\n  for (const customer of customers) off.push(...(await discounts(url, [customer])));",
      ],
    ],
    process: [
      "ledger.js",
      ["import {", `import { spawnSync } from "node:child_process";\nimport {`],
      ["for (const path of paths) {", `for (const path of paths) {\n      spawnSync("test", ["-s", path]);`],
    ],
  },
  go: {
    fsync: ["ledger.go", ["path, len(rows))", "path, len(rows))\n\t\tjournal.Sync() // planted"]],
    unbuffered: [
      "ledger.go",
      [
        "Fprintln(report, sale.Customer, sale.Cents-discounts[i])",
        "Fprintln(file, sale.Customer, sale.Cents-discounts[i]) // planted",
      ],
    ],
    query: [
      "ledger.go",
      [
        "fmt.Fprintln(report, sale.Customer, sale.Cents-discounts[i])",
        `var discount int
\t\tif err := service.Call("Discounts.Of", sale, &discount); err != nil { // planted
\t\t\treturn err
\t\t}
\t\tfmt.Fprintln(report, sales[i].Customer, sale.Cents-discount)`,
      ],
    ],
    process: [
      "ledger.go",
      [`\t"os"\n`, `\t"os"\n\t"os/exec"\n`],
      ["range paths {", `range paths {\n\t\texec.Command("test", "-s", path).Run() // planted`],
    ],
  },
  sqlite3: {
    fsync: ["ledger.sql", ["begin;\n.read import.sql\ncommit;", ".read import.sql"]],
    query: [
      "ledger.sql",
      [
        ".once report.txt\nselect rowid, cents from sales;",
        `.once report.sql
select 'select rowid, cents from sales where rowid = ' || rowid || ';' from sales;
.output report.txt
.read report.sql
.output`,
      ],
    ],
    process: ["ledger.sql", [`'.import --csv ' || name || ' sales'`, `'.import --csv "|cat ' || name || '" sales'`]],
  },
  git: {
    fsync: ["history.sh", ["git add days", "git -c core.fsync=loose-object add days"]],
    unbuffered: ["history.sh", ["--batch-check --buffer", "--batch-check"]],
    process: ["history.sh", ["git add days", `for file in days/*; do git add "$file"; done`]],
  },
};

/** Edits a checkout. Gives the marked place, such as `import.c:26`, if there is one, and a function that undoes the edit. */
export function plant(directory, [file, ...edits]) {
  const path = join(directory, file);
  const original = readFileSync(path, "utf8");
  let text = original;
  for (const [from, to] of edits) {
    if (!text.includes(from)) throw new Error(`${path} does not have the text ${from}`);
    text = text.replace(from, () => to);
  }
  writeFileSync(path, text);
  const line = text.split("\n").findIndex((one) => one.endsWith("// planted")) + 1;
  return { place: line > 0 ? `${file}:${line}` : undefined, undo: () => writeFileSync(path, original) };
}
