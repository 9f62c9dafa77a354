/** Turns a YAML or JSON file, however an editor saved it, into a tree of text that knows its lines. */
import { isUtf8 } from "node:buffer";
import { legacyHookDecode } from "@exodus/bytes/encoding-lite.js";
import { isAlias, isMap, isScalar, isSeq, LineCounter, parseAllDocuments, type YAMLError } from "yaml";
import type { HitctlError } from "../../common/errors.ts";
import { explainFailure } from "../../common/failure.ts";
import { badFile } from "./places.ts";
import { checkFileSize, MAX_FILE_BYTES } from "./size-limit.ts";
import { jsonTree, type Tree } from "./tree.ts";
import { readUpTo } from "../../sys/descriptor.ts";

const MAX_DEPTH = 32;
/** Aliases can multiply a small file. No file within the size limit has this many nodes without them. */
const MAX_ALIASED_NODES = 1_000_000;

function readBytes(path: string, maxBytes: number): Buffer {
  try {
    const bytes = readUpTo(path, maxBytes + 1);
    checkFileSize(path, bytes.length, maxBytes);
    return bytes;
  } catch (error) {
    throw explainFailure(error, `read ${path}`);
  }
}

/** A comment starts only where a token could. YAML's own strings and comments are tokens, as a glob may hold `/*`. */
const jsonTokens = [
  /"[^"\\\n]*(?:\\.[^"\\\n]*)*"?/,
  /'[^'\n]*'?/,
  /#.*/,
  /(\/\/.*|\/\*[^]*?(?:\*\/|$))/,
  /(?:-?\d[\d._]*|true|false|null)(?=\/[/*])/,
  /[^\s,:{}[\]][^\s,{}[\]]*/,
];
const jsonToken = new RegExp(jsonTokens.map(({ source }) => source).join("|"), "g");

/** JSON is YAML already, but for the comments that editors allow in it. Lines keep their numbers. */
function withoutJsonComments(text: string): string {
  if (!/^\s*(?:\{|\/[/*])/.test(text)) return text;
  return text.replace(jsonToken, (token, comment?: string) => comment?.replace(/[^\n]/g, " ") ?? token);
}

const QUOTE_HINT = `put quotes round text that starts with one of * ! & % @, or holds ': ' or ' #'`;

/** `line` is the text of the line that the error is on. */
function syntaxHint({ code }: YAMLError, line: string): string {
  if (line.startsWith("```")) return "remove the Markdown fence round the text";
  if (/[\xa0\u2000-\u200b\u202f\u3000]/.test(line)) return "the line has a no-break or wide space; type a plain one";
  if (code === "TAB_AS_INDENT") return "indent with spaces";
  const isAboutText = /ALIAS|TAG|SCALAR_START|IMPLICIT_KEY/.test(code) || /(?:^|[\s[,])\*/.test(line);
  return isAboutText
    ? `check the indentation, and ${QUOTE_HINT}`
    : "check the indentation, brackets, commas and quotes";
}

/** Converts the YAML parser's nodes, and resolves aliases. `isLossy` says that the file had bytes that are not UTF-8. */
function buildTree(root: unknown, path: string, lines: LineCounter, isLossy: boolean): Tree {
  const anchors = new Map<string, { tree: Tree; size: number }>();
  let nodes = 0;
  let aliasedNodes = 0;
  const error = (line: number, message: string, hint: string): HitctlError => badFile(`${path}:${line}`, message, hint);

  function build(node: unknown, parentLine: number, depth: number): Tree {
    const { range, anchor } = (node ?? {}) as { range?: number[]; anchor?: string };
    const line = range?.[0] === undefined ? parentLine : lines.linePos(range[0]).line;
    if (depth > MAX_DEPTH) throw error(line, `it is nested more than ${MAX_DEPTH} deep`, "check the brackets");
    const before = nodes++;
    const tree = isAlias(node) ? resolve(node.source, line) : convert(node, line, depth);
    if (anchor !== undefined) anchors.set(anchor, { tree, size: nodes - before });
    return tree;
  }

  function convert(node: unknown, line: number, depth: number): Tree {
    const child = (item: unknown): Tree => build(item, line, depth + 1);
    if (isSeq(node)) return { line, kind: "list", items: node.items.map(child) };
    if (isMap(node)) {
      const members = node.items.map(({ key, value }): [Tree, Tree] => {
        const name = child(key);
        return [name, build(value, name.line, depth + 1)];
      });
      return { line, kind: "map", members };
    }
    const text = isScalar(node) ? String(node.value ?? "") : "";
    if (isLossy && text.includes("\ufffd")) throw error(line, "the text is not UTF-8", "save it as UTF-8");
    return { line, kind: "scalar", text, quoted: isScalar(node) && node.type !== "PLAIN" };
  }

  function resolve(name: string, line: number): Tree {
    const anchored = anchors.get(name);
    if (!anchored) throw error(line, `YAML reads *${name} as an alias, and nothing is called so`, QUOTE_HINT);
    nodes += anchored.size;
    aliasedNodes += anchored.size;
    if (aliasedNodes <= MAX_ALIASED_NODES) return anchored.tree;
    throw error(line, `its aliases stand for more than ${MAX_ALIASED_NODES} values`, "use fewer aliases");
  }

  return build(root, 1, 0);
}

/** `edit` may take out what is no part of the document. */
export function readTree(
  path: string,
  { maxBytes = MAX_FILE_BYTES, edit = (text: string): string => text } = {},
): Tree {
  const bytes = readBytes(path, maxBytes);
  // A byte order mark decides. Without one, YAML 1.2 (section 5.2) knows UTF-16 by the zero byte of the first character.
  const text = legacyHookDecode(bytes, ["utf-16be", "utf-16le"][bytes.subarray(0, 2).indexOf(0)]);
  const isLossy = !bytes.includes(0) && !isUtf8(bytes);
  // A DOS editor may end the file with Ctrl-Z, and a shell's >> leaves half a character at the end of UTF-16.
  // eslint-disable-next-line no-control-regex
  const plain = text.replace(/^\ufeff+|\x1a$|(?<=\n)\ufffd$/g, "").replace(/\r\r?\n|\r/g, "\n");
  const source = withoutJsonComments(edit(plain));
  return (isLossy ? undefined : jsonTree(source)) ?? yamlTree(path, source, isLossy);
}

function yamlTree(path: string, source: string, isLossy: boolean): Tree {
  const lines = new LineCounter();
  const place = (offset: number): string => `${path}:${lines.linePos(offset).line}`;
  const options = { schema: "failsafe", uniqueKeys: false, prettyErrors: false, lineCounter: lines } as const;
  const documents = parseAllDocuments(source, options);
  const [problem] = documents.flatMap(({ errors, warnings }) => [...errors, ...warnings]);
  if (problem) {
    const cause = problem.message.replace(/^[A-Z](?=[a-z])/, (letter) => letter.toLowerCase());
    const [offset] = problem.pos;
    const [line = ""] = source.slice(offset - lines.linePos(offset).col + 1).split("\n", 1);
    const hint = syntaxHint(problem, line);
    throw badFile(place(offset), `not valid YAML or JSON: ${cause.slice(0, 200)}`, hint);
  }
  const [document, another] = documents.filter(({ contents }) => contents && !(isScalar(contents) && !contents.value));
  if (!document) throw badFile(`${path}:1`, "the file is empty", "check that it was saved");
  if (another) throw badFile(place(another.range[0]), "a second document starts here", "join the two into one");
  return buildTree(document.contents, path, lines, isLossy);
}
