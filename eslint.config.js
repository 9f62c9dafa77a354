import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import js from "@eslint/js";
import globals from "globals";
import tseslint from "typescript-eslint";

/** What each folder of src/ may import besides itself. docs/architecture.md explains the layers. */
const base = ["abi", "common"];
const core = [...base, "query", "workload", "counting"];
const forBackends = [...core, "sys", "symbols"];
const forFeatures = [...forBackends, "output", "objects", "backends/registry.ts"];
const allowedImports = {
  abi: [],
  common: [],
  sys: base,
  query: base,
  workload: [...base, "sys"],
  counting: [...core, "sys"],
  symbols: [...core, "sys"],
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
  "features/watch": forFeatures,
  "features/record": [...forFeatures, "backends/lttng/kernel", "backends/perf"],
  "features/profiler": [...forFeatures, "backends/registry.ts", "backends/sampling"],
  "features/metrics": [...forFeatures, "features/profiler"],
  "features/live": [...forFeatures, "features/metrics"],
  "features/apply": [...forFeatures, "features/user-files"],
  "features/gates": [...forFeatures, "features/user-files", "features/run", "features/metrics"],
  commands: [...core, "output", "objects", "features"],
};

const oneWayImports = {
  create(context) {
    const inSource = (path) => relative(join(fileURLToPath(new URL(".", import.meta.url)), "src"), path);
    const isUnder = (path, folder) => `${path}/`.startsWith(`${folder}/`);
    const own = Object.keys(allowedImports).find((folder) => isUnder(inSource(context.filename), folder));
    const check = ({ source }) => {
      if (!own || !source?.value?.startsWith(".")) return;
      const target = inSource(join(context.filename, "..", source.value));
      if (target.startsWith("..") || [own, ...allowedImports[own]].some((folder) => isUnder(target, folder))) return;
      context.report({ node: source, message: `Imports point one way: ${own} may not import ${target}.` });
    };
    return { "ImportDeclaration, ImportExpression, ExportNamedDeclaration, ExportAllDeclaration": check };
  },
};

const noMutableExport = {
  selector: "ExportNamedDeclaration > VariableDeclaration[kind!=const]",
  message: "scripts/link.mjs copies each export once.",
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
      "no-restricted-syntax": ["error", noMutableExport],
      "@typescript-eslint/explicit-function-return-type": [
        "error",
        { allowExpressions: true, allowedNames: ["service"] },
      ],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
    },
  },
);
