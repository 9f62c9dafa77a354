/** Installs the dependencies of a fresh clone, so that `npm test` and `npm start` need no step before them. */
import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";

const { dependencies, devDependencies } = JSON.parse(readFileSync("package.json", "utf8"));
const names = Object.keys({ ...dependencies, ...devDependencies });

if (!names.every((name) => existsSync(`node_modules/${name}/package.json`))) {
  // `npm install -g .` runs the build with --global in its environment, which this npm must not inherit.
  const here = ["--global=false", "--location=project", "--prefix=.", "--dry-run=false"];
  const flags = ["--include=dev", "--include=optional", "--ignore-scripts", "--no-audit", "--no-fund"];
  execFileSync("npm", ["ci", ...here, ...flags], { stdio: ["ignore", 2, 2] });
  execFileSync(process.execPath, ["native/build.mjs"], { stdio: ["ignore", 2, 2] });
}
