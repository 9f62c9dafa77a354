import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const checkout = fileURLToPath(new URL("../..", import.meta.url));

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));

export const manifestIn = (directory) => readJson(join(directory, "package.json"));
export const manifest = manifestIn(checkout);
export const locked = readJson(join(checkout, "package-lock.json")).packages;

/** Runs a program in the checkout, and returns what it prints. */
export const output = (program, ...args) =>
  execFileSync(program, args, { cwd: checkout, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"] });

export function put(path, contents, mode = 0o644) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, contents, { mode });
}
