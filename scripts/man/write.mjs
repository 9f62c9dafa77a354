/** Writes the man pages into man/, or into the folder given. */
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { manPages } from "./pages.mjs";

const [folder = "man"] = process.argv.slice(2);
const modules = ["program", "framework/define", "framework/exit-status"];
const scratch = mkdtempSync(join(tmpdir(), "hitctl-man-"));

try {
  const outfile = join(scratch, "commands.cjs");
  await build({
    stdin: { contents: modules.map((name) => `export * from "./src/commands/${name}.ts";`).join("\n"), resolveDir: "." },
    outfile,
    bundle: true,
    platform: "node",
    external: ["koffi"],
    define: { "import.meta.url": "__filename" },
    logLevel: "warning",
  });
  const pages = await manPages(createRequire(import.meta.url)(outfile));
  mkdirSync(folder, { recursive: true });
  for (const name of readdirSync(folder)) if (/^hitctl.*\.[17]$/.test(name)) rmSync(join(folder, name));
  for (const [name, text] of pages) writeFileSync(join(folder, name), text);
} finally {
  rmSync(scratch, { recursive: true });
}
