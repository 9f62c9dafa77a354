/**
 * Bundles src/main.ts in two parts, `core` and `rest`: V8 spends time on every function of a script, called or not.
 * Each part gives a list of modules, and `require("PART#N")` evaluates the Nth of them.
 */
import { resolve } from "node:path";
import { build } from "esbuild";

const MAIN = "src/main.ts";

/** `core` has these and all that they import, other than by `import()`: enough for a usual `run`, or to read a counter. */
const coreRoots = [
  MAIN,
  "src/backends/bpf/index.ts",
  "src/backends/bpf/measurement.ts",
  "src/backends/bpf/stores.ts",
  "src/commands/counter/index.ts",
  "src/commands/run/index.ts",
  "src/features/run/run.ts",
  "src/objects/advice.ts",
  "src/objects/counter-values.ts",
  "src/output/terminal.ts",
  "src/workload/create.ts",
];

const isDynamic = ({ kind }) => kind === "dynamic-import";

async function importsBetweenFiles(options) {
  const { metafile } = await build({ ...options, supported: {}, entryPoints: [MAIN], metafile: true });
  return Object.entries(metafile.inputs).flatMap(([importer, { imports }]) =>
    imports.filter(({ path, external }) => !external && !path.includes(":")).map((one) => ({ ...one, importer })),
  );
}

function coreFiles(imports) {
  const core = new Set(coreRoots);
  for (const path of core) for (const one of imports) if (one.importer === path && !isDynamic(one)) core.add(one.path);
  return core;
}

/** By path, the text of a module that copies the file's exports. esbuild's own would make getters at every start. */
async function exportCopiers(paths) {
  const entryPoints = paths.map((path) => ({ in: path, out: encodeURIComponent(path) }));
  const { metafile } = await build({ entryPoints, outdir: "dist", format: "esm", write: false, metafile: true });
  return new Map(
    Object.values(metafile.outputs).map(({ entryPoint, exports }) => [
      entryPoint,
      `import { ${exports} } from "./${entryPoint}"; module.exports = { ${exports} };`,
    ]),
  );
}

/** Returns each part's script and source map. `output` has the options that do not bear on what is imported. */
export async function buildParts(options, output) {
  const imports = await importsBetweenFiles(options);
  const core = coreFiles(imports);
  const partOf = (path) => (core.has(path) ? "core" : "rest");
  const links = imports.filter((one) => isDynamic(one) || partOf(one.importer) !== partOf(one.path));
  const linked = [...new Set([MAIN, ...links.map(({ path }) => path)])];
  const copiers = await exportCopiers(linked);
  const listOf = (part) => linked.filter((path) => partOf(path) === part);
  const idOf = (path) => `${partOf(path)}#${listOf(partOf(path)).indexOf(path)}`;
  const ids = new Map(links.map(({ importer, original, path }) => [`${resolve(importer)} ${original}`, idOf(path)]));

  const linker = {
    name: "linker",
    setup(bundler) {
      bundler.onResolve({ filter: /^copier:/ }, ({ path }) => ({ path: path.split(":")[1], namespace: "copier" }));
      bundler.onLoad({ filter: /./, namespace: "copier" }, ({ path }) => ({
        contents: copiers.get(path),
        resolveDir: ".",
      }));
      bundler.onResolve({ filter: /./, namespace: "file" }, ({ importer, path }) => {
        const id = ids.get(`${importer} ${path}`);
        return id && { path: id, external: true };
      });
    },
  };

  async function buildPart(part) {
    const { outputFiles } = await build({
      ...options,
      ...output,
      outdir: undefined,
      outfile: `dist/${part}.cjs`,
      stdin: { contents: `modules = [${listOf(part).map((path) => `() => require("copier:${path}")`)}];` },
      // bin/hitctl.cjs gets this function as the value of a script, or as an export of a module.
      banner: { js: 'this.hitctl = function (require, __filename) { "use strict"; var modules;' },
      footer: { js: "return modules; };" },
      plugins: [linker, ...options.plugins],
    });
    const [map, script] = outputFiles;
    return { map, script };
  }

  return Promise.all(["rest", "core"].map(buildPart));
}
