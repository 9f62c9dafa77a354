import { cpSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { root } from "../support/measure.js";

/** The command of each project in this directory. Each can run again with no cleaning in between. */
export const WORKLOADS = {
  make: ["make", "-B", "-j2", "check"],
  pytest: ["python3", "-m", "pytest", "-q"],
  npm: ["npm", "test"],
  go: ["go", "test", "-count=1", "./..."],
  sqlite3: ["sqlite3", "-bail", ":memory:", ".read ledger.sql"],
  git: ["sh", "history.sh"],
};

const FILES = 50;
const ROWS_PER_FILE = 6;

/** Copies a project to `directory`, and gives it the sales that every one of them works on. */
export function copyProject(name, directory) {
  cpSync(join(root, "bench/gates", name), directory, { recursive: true });
  mkdirSync(join(directory, "data"));
  for (let file = 0; file < FILES; file++) {
    const sales = Array.from({ length: ROWS_PER_FILE }, (_, row) => file * ROWS_PER_FILE + row);
    const text = sales.map((sale) => `customer${sale % 37},${100 + ((sale * 7919) % 9000)}\n`).join("");
    writeFileSync(join(directory, `data/day-${String(file).padStart(2, "0")}.csv`), text);
  }
}
