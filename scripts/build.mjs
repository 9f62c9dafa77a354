import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import "./dependencies.mjs";
import { link } from "./link.mjs";

const { build, transform } = await import("esbuild");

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
  write: false,
  bundle: true,
  platform: "node",
  target: "node20",
  external: ["koffi", "yaml", "cli-table3", "string-width", "@msgpack/msgpack"],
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

const chunks = await build({ ...common, entryPoints: ["src/main.ts"], format: "esm", splitting: true });
// Names are kept, for the sake of stack traces.
const compact = async (script) => (await transform(script, { minifyWhitespace: true, lineLimit: 200 })).code;
replace("dist/main.cjs", await link(chunks.outputFiles, "main.js", compact));

const workers = await build({
  ...common,
  entryPoints: readdirSync("src", { recursive: true })
    .filter((path) => path.endsWith(".worker.ts"))
    .map((path) => ({ in: `src/${path}`, out: basename(path, ".ts") })),
  outExtension: { ".js": ".cjs" },
  format: "cjs",
  supported: { "dynamic-import": false },
});
for (const { path, text } of workers.outputFiles) replace(path, text);

await import("./flame-graph.mjs");
await import("./code-cache.mjs");
