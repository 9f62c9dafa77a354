/**
 * usage: write.mjs SECTION [DIRECTORY]
 * Writes one section of the man pages, by default into man/. Section 1 is committed; section 7 is made when packing.
 */
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { build } from "esbuild";
import { commandFiles, topicFiles } from "./pages.mjs";

async function loadCommands() {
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
    return createRequire(import.meta.url)(outfile);
  } finally {
    rmSync(scratch, { recursive: true });
  }
}

const sections = { 1: async () => commandFiles(await loadCommands()), 7: topicFiles };

const [section, directory = "man"] = process.argv.slice(2);
if (!Object.hasOwn(sections, section)) throw new Error("usage: write.mjs 1|7 [DIRECTORY]");
const pages = await sections[section]();
mkdirSync(directory, { recursive: true });
for (const name of readdirSync(directory)) {
  if (name.startsWith("hitctl") && name.endsWith(`.${section}`)) rmSync(join(directory, name));
}
for (const [name, text] of pages) writeFileSync(join(directory, name), text);
