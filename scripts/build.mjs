import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import "./dependencies.mjs";

const { build } = await import("esbuild");
const { buildParts } = await import("./parts.mjs");

/** Stand-ins for built-in modules that are slow to load, where the bundle has no real use for them. */
const standIns = {
  // commander wants it for subcommands that are programs, and hitctl has none.
  "node:child_process": { importer: /\/commander\//, contents: "" },
  // Loaded when it is called, not when it is imported.
  "node:module": {
    importer: /\/src\//,
    contents: 'export const createRequire = (from) => require("module").createRequire(from);',
  },
};

const quickStart = {
  name: "quick-start",
  setup(bundler) {
    bundler.onResolve({ filter: /^node:/ }, ({ path, importer }) =>
      standIns[path]?.importer.test(importer) ? { path, namespace: "stand-in" } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: "stand-in" }, ({ path }) => ({ contents: standIns[path].contents }));
  },
};

const common = {
  outdir: "dist",
  outExtension: { ".js": ".cjs" },
  write: false,
  bundle: true,
  platform: "node",
  target: "node20",
  format: "cjs",
  // A module behind import() is in the bundle, but its top level runs only when it is imported.
  supported: { "dynamic-import": false },
  external: ["koffi", "yaml", "cli-table3", "string-width"],
  define: { "import.meta.url": "__filename" },
  plugins: [quickStart],
  logLevel: "warning",
};

/** A hitctl that starts meanwhile sees the old file or the new, never a part. */
function replace(path, text) {
  if (existsSync(path) && readFileSync(path, "utf8") === text) return;
  writeFileSync(`${path}.${process.pid}`, text);
  renameSync(`${path}.${process.pid}`, path);
}

mkdirSync("dist", { recursive: true });

const parts = await buildParts(common, {
  // Short names make a part and its code cache quicker to load. The source map has the real ones.
  minify: true,
  lineLimit: 200,
  sourcemap: true,
  sourcesContent: false,
});
const digest = parts.reduce((hash, { script }) => hash.update(script.text), createHash("sha256")).digest("hex");
for (const { map, script } of parts) {
  // esbuild escapes all but regular expressions and comments.
  const ascii = script.text.replace(
    /[\x80-\uffff]/g,
    (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
  replace(map.path, map.text);
  replace(script.path, `${ascii}// ${digest.slice(0, 16)}\n`);
}

const workers = await build({
  ...common,
  entryPoints: readdirSync("src", { recursive: true })
    .filter((path) => path.endsWith(".worker.ts"))
    .map((path) => ({ in: `src/${path}`, out: basename(path, ".ts") })),
});
for (const { path, text } of workers.outputFiles) replace(path, text);

await import("./flame-graph.mjs");
await import("./code-cache.mjs");
