import js from "@eslint/js";
import globals from "globals";
import tseslint from "typescript-eslint";

const backends = ["bpf", "lttng", "ust", "perf", "tprof", "ptrace"];

/** What each folder of src/ may import besides itself. docs/architecture.md explains the layers. */
const allowedImports = {
  abi: [],
  model: ["abi"],
  sys: ["abi", "model"],
  symbols: ["abi", "model", "sys"],
  output: ["model"],
  backends: ["abi", "model", "sys", "symbols"],
  holder: ["abi", "model", "sys", "backends"],
  service: ["abi", "model", "sys", "symbols", "backends", "holder"],
  commands: ["abi", "model", "output", "service"],
};

const noMutableExport = {
  selector: "ExportNamedDeclaration > VariableDeclaration[kind!=const]",
  message: "scripts/link.mjs copies each export once.",
};

function forbidImports(files, folders) {
  const patterns = [{ regex: `^(\\.\\./)+(${folders.join("|")})/`, message: "Imports point one way." }];
  const dynamicImport = `ImportExpression > Literal[value=/^(\\.\\.\\x2f)+(${folders.join("|")})\\x2f/]`;
  return {
    files: [files],
    rules: {
      "no-restricted-imports": ["error", { patterns }],
      "no-restricted-syntax": [
        "error",
        { selector: dynamicImport, message: "Imports point one way." },
        noMutableExport,
      ],
    },
  };
}

const forbiddenFor = (layer) =>
  Object.keys(allowedImports).filter((other) => other !== layer && !allowedImports[layer].includes(other));

export default tseslint.config(
  { ignores: ["dist", "build"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ["src/**/*.ts"],
    extends: [tseslint.configs.strict],
    rules: {
      "@typescript-eslint/explicit-function-return-type": [
        "error",
        { allowExpressions: true, allowedNames: ["service"] },
      ],
      "@typescript-eslint/no-unused-vars": ["error", { argsIgnorePattern: "^_", ignoreRestSiblings: true }],
    },
  },
  ...Object.keys(allowedImports).map((layer) => forbidImports(`src/${layer}/**`, forbiddenFor(layer))),
  ...backends.map((name) =>
    forbidImports(`src/backends/${name}/**`, [...forbiddenFor("backends"), ...backends.filter((b) => b !== name)]),
  ),
);
