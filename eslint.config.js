import { readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import js from "@eslint/js";
import globals from "globals";
import ts from "typescript";
import tseslint from "typescript-eslint";

/** What each directory of src/ may import besides itself. docs/internals/architecture.md explains the layers. */
const base = ["abi", "common"];
const core = [...base, "query", "workload", "counting"];
const forBackends = [...core, "sys", "targets", "symbols"];
const forFeatures = [...forBackends, "output", "objects", "backends/registry.ts"];
const allowedImports = {
  abi: [],
  common: [],
  sys: base,
  query: base,
  workload: [...base, "sys"],
  counting: [...core, "sys"],
  targets: [...core, "sys"],
  symbols: [...core, "sys", "targets"],
  output: core,
  "backends/sampling": forBackends,
  "backends/bpf": forBackends,
  "backends/ptrace": forBackends,
  "backends/perf": [...forBackends, "backends/sampling"],
  "backends/tprof": [...forBackends, "backends/sampling"],
  "backends/lttng/bytecode": forBackends,
  "backends/lttng/kernel": [...forBackends, "backends/lttng/bytecode"],
  "backends/lttng/ust": [...forBackends, "backends/lttng/bytecode"],
  objects: [...forBackends, "backends/registry.ts"],
  "features/user-files": forFeatures,
  "features/inspect": [...forFeatures, "backends/registry.ts"],
  "features/run": [...forFeatures, "backends/registry.ts"],
  "features/stat": [...forFeatures, "features/run"],
  "features/watch": forFeatures,
  "features/trace": [...forFeatures, "features/watch", "features/metrics"],
  "features/record": forFeatures,
  "features/profiler": [...forFeatures, "backends/registry.ts", "backends/sampling"],
  "features/metrics": [...forFeatures, "features/profiler"],
  "features/live": [...forFeatures, "features/metrics"],
  "features/apply": [...forFeatures, "features/user-files"],
  "features/gates": [...forFeatures, "features/user-files", "features/run", "features/metrics"],
  "features/diff": [...forFeatures, "features/user-files", "features/gates", "features/profiler", "features/metrics"],
  commands: [...core, "targets", "output", "objects", "features"],
};

const importsByFile = new Map();
function importsOf(file) {
  if (!importsByFile.has(file)) {
    const names = ts.preProcessFile(readFileSync(file, "utf8")).importedFiles.map(({ fileName }) => fileName);
    importsByFile.set(
      file,
      names.filter((name) => /^\..*\.ts$/.test(name)).map((name) => join(file, "..", name)),
    );
  }
  return importsByFile.get(file);
}

/** Whether `to` is `from` or is imported by it, however indirectly. Imports of types and lazy ones count too. */
function leadsTo(from, to) {
  const reached = new Set([from]);
  for (const file of reached) for (const next of importsOf(file)) reached.add(next);
  return reached.has(to);
}

const oneWayImports = {
  create(context) {
    const inSource = (path) => relative(join(fileURLToPath(new URL(".", import.meta.url)), "src"), path);
    const isUnder = (path, directory) => `${path}/`.startsWith(`${directory}/`);
    const own = Object.keys(allowedImports).find((directory) => isUnder(inSource(context.filename), directory));
    const check = ({ source }) => {
      if (!source?.value?.startsWith(".") || !source.value.endsWith(".ts")) return;
      const path = join(context.filename, "..", source.value);
      const target = inSource(path);
      const report = (message) => context.report({ node: source, message });
      if (leadsTo(path, context.filename)) report(`Imports form no circle, but ${target} leads back here.`);
      if (target === "sys/ffi.ts" && own !== "sys") report("Native calls are made in src/sys alone.");
      if (own && ![own, ...allowedImports[own]].some((directory) => isUnder(target, directory))) {
        report(`Imports point one way: ${own} may not import ${target}.`);
      }
    };
    return { "ImportDeclaration, ImportExpression, ExportNamedDeclaration, ExportAllDeclaration": check };
  },
};

/** `ust` and `perf` are kinds of probe too, and those may be tested. */
const testOfBackendName = {
  selector:
    "BinaryExpression[right.value=/^(bpf|lttng|ust|perf|tprof|ptrace)$/][left.name!='kind'][left.property.name!='kind']",
  message: "Ask src/backends/registry.ts what a back end can do, and do not test its name.",
};

export default tseslint.config(
  { ignores: ["dist", "build"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ["src/**/*.ts"],
    extends: [tseslint.configs.strict],
    plugins: { local: { rules: { "one-way-imports": oneWayImports } } },
    rules: {
      "local/one-way-imports": "error",
      // An import that is not marked as one of types loads its module, and that costs start-up time.
      "@typescript-eslint/consistent-type-imports": [
        "error",
        { fixStyle: "inline-type-imports", disallowTypeAnnotations: false },
      ],
      "@typescript-eslint/no-import-type-side-effects": "error",
      "@typescript-eslint/explicit-function-return-type": [
        "error",
        { allowExpressions: true, allowedNames: ["service", "targetService", "scopeOptions", "gateGroup"] },
      ],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
    },
  },
  {
    files: ["src/{commands,features,objects,output,counting}/**/*.ts"],
    rules: { "no-restricted-syntax": ["error", testOfBackendName] },
  },
);
