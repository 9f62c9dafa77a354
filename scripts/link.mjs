/**
 * Packs esbuild's chunks into the one file that bin/hitctl.cjs loads piecemeal. Node's own module loader takes too
 * long for each file, and one whole bundle takes too long to read and compile.
 */
import { createHash } from "node:crypto";
import { basename } from "node:path";

/** esbuild escapes all but regular expressions and comments. */
const toAscii = (text) =>
  text.replace(/[\x80-\uffff]/g, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`);

/** What stands between `import` and `from`, as the left side of a declaration. */
function binding(clause) {
  if (/^\{[^}]*\}$/.test(clause)) return clause.replaceAll(" as ", ": ");
  const whole = /^(?:\* as )?([\w$]+)$/.exec(clause)?.[1];
  if (whole) return whole;
  throw new Error(`cannot link: import ${clause}`);
}

const exported = (names) => names.replace(/([\w$]+) as ([\w$]+)/g, "$2: $1");

/**
 * An ES module as a function that returns its exports. esbuild puts each import and export statement at the start of
 * a line, and chunks form no cycle. Exports are copied once, so ESLint forbids `export let`.
 */
function asFunction(module, numberOf) {
  const loading = (path) => (path.startsWith("./") ? `$load(${numberOf(basename(path))})` : `require("${path}")`);
  const body = module
    .replace(/^import ([^;"]+) from "(.+)";$/gm, (_, clause, path) => `const ${binding(clause)} = ${loading(path)};`)
    .replace(/^import "(.+)";$/gm, (_, path) => `${loading(path)};`)
    .replace(/\bimport\("([^"]+)"\)/g, (_, path) => `Promise.resolve().then(() => ${loading(path)})`)
    .replace(/^export (\{[^}]*\});\n$(?![^])/m, (_, names) => `return ${exported(names)};\n`);
  return `(function (require, $load, __filename) {"use strict";\n${body}});\n`;
}

/** The first line is a comment with a digest and the length of each chunk. Chunk 0 is `entry`. `compact` shrinks a script. */
export async function link(files, entry, compact) {
  const ordered = files.toSorted((a, b) => Number(basename(b.path) === entry) - Number(basename(a.path) === entry));
  const names = ordered.map(({ path }) => basename(path));
  const functions = ordered.map(({ text }) => asFunction(text, (name) => names.indexOf(name)));
  const chunks = (await Promise.all(functions.map(compact))).map(toAscii);
  const code = chunks.join("");
  const digest = createHash("sha256").update(code).digest("hex").slice(0, 16);
  return `// ${digest} ${chunks.map(({ length }) => length).join(" ")}\n${code}`;
}
