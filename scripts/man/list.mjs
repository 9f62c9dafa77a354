/** Lists the man pages in package.json. From a clone or a packed file, npm installs only those that are named there. */
import { readdirSync, readFileSync, writeFileSync } from "node:fs";

const manifest = JSON.parse(readFileSync("package.json", "utf8"));
manifest.man = readdirSync("man")
  .sort()
  .map((name) => `man/${name}`);
writeFileSync("package.json", `${JSON.stringify(manifest, null, 2)}\n`);
