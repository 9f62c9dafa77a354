import type { GlobPart } from "../glob.ts";
import { expressionError, type Span } from "./syntax.ts";

export interface Token extends Span {
  kind: "integer" | "string" | "name" | "operator" | "stray" | "end";
  text: string;
}

const patterns: [Token["kind"], RegExp][] = [
  ["integer", /\d[\w.]*/],
  ["string", /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/],
  ["name", /[$a-zA-Z_][\w.]*/],
  ["operator", /==|!=|<=|>=|&&|\|\||<<|>>|->|[-+*/%|<>&!(),]/],
];

const tokenGroups = patterns.map(([kind, { source }]) => `(?<${kind}>${source})`);
/** A token, in a group named after its kind, or else a stray character. Only white space lies between two matches. */
const tokenOrStray = new RegExp(`${tokenGroups.join("|")}|\\S`, "gsu");

/** A `separator` is a character that stands between expressions in this source, and is a stray in any other. */
export function tokenize(source: string, separator?: string): Token[] {
  return Array.from(source.matchAll(tokenOrStray), ({ 0: text, index: start, groups }) => {
    const [kind = text === separator ? "operator" : "stray"] = patterns.find(([kind]) => groups?.[kind]) ?? [];
    return { kind, text, start, end: start + text.length };
  });
}

/** Times are in nanoseconds, and sizes in bytes. */
const units = new Map([
  ...["ns", "us", "ms", "s"].map((unit, power) => [unit, 1000n ** BigInt(power)] as const),
  ["min", 60n * 1000n ** 3n],
  ["h", 3600n * 1000n ** 3n],
  ...["B", "kB", "MB", "GB", "TB"].map((unit, power) => [unit, 1000n ** BigInt(power)] as const),
  ...["KiB", "MiB", "GiB", "TiB"].map((unit, power) => [unit, 1024n ** BigInt(power + 1)] as const),
]);

/** Decimal, 0x, 0b, octal with 0o or, as in C, a leading 0; or a decimal number with a unit. */
function magnitudeOf(source: string, token: Token): bigint {
  const digits = token.text.replace("-", "").replaceAll("_", "");
  if (/^(0x[0-9a-f]+|0b[01]+|0o?[0-7]+|0|[1-9]\d*)$/i.test(digits)) return BigInt(digits.replace(/^0(?=\d)/, "0o"));
  const [, whole = "", fraction = "", unit = ""] = /^(\d+)(?:\.(\d+))?([a-zA-Z]+)$/.exec(digits) ?? [];
  const factor = units.get(unit);
  if (factor === undefined) {
    const hint = `write it as 4096, -1, 0x1000 or 0644, or with a unit: ${[...units.keys()].join(" ")}`;
    throw expressionError(source, token, `${token.text} is not an integer`, hint);
  }
  const [scaled, scale] = [BigInt(whole + fraction) * factor, 10n ** BigInt(fraction.length)];
  if (scaled % scale === 0n) return scaled / scale;
  const smallest = unit.endsWith("B") ? "bytes" : "nanoseconds";
  throw expressionError(source, token, `${token.text} is not a whole number of ${smallest}`, "round it");
}

export function integerOf(source: string, token: Token): bigint {
  const magnitude = magnitudeOf(source, token);
  const value = token.text.startsWith("-") ? -magnitude : magnitude;
  if (value < -(1n << 63n) || value >= 1n << 64n) {
    throw expressionError(source, token, "this integer does not fit in 64 bits", "use a smaller one");
  }
  return value;
}

/** What Node makes of any byte of an argument that is not UTF-8. */
const REPLACEMENT_CHARACTER = "\ufffd";

const namedEscapes: Record<string, string> = { n: "\n", t: "\t", r: "\r" };

/** A string's bytes and wildcards. */
export function globOf(source: string, token: Token): GlobPart[] {
  const parts: GlobPart[] = [];
  for (const { 0: piece, index } of token.text.slice(1, -1).matchAll(/\\x[0-9a-fA-F]{2}|\\.|./gsu)) {
    const escaped = piece.slice(1);
    const span = { start: token.start + 1 + index, end: token.start + 1 + index + piece.length };
    if (piece === "*" || piece === "?") {
      if (piece === "?" || parts.at(-1) !== "*") parts.push(piece);
    } else if (piece === REPLACEMENT_CHARACTER) {
      const hint = "write each such byte as \\x80 to \\xff";
      throw expressionError(source, span, "this string has a byte that is not UTF-8", hint);
    } else if (!piece.startsWith("\\") && piece !== "\0") {
      parts.push(...Buffer.from(piece));
    } else if (/^x(?!00)../.test(escaped)) {
      parts.push(parseInt(escaped.slice(1), 16));
    } else if (/^[\\"'*?ntr]$/.test(escaped)) {
      parts.push((namedEscapes[escaped] ?? escaped).charCodeAt(0));
    } else {
      const hint = 'the escapes are \\\\ \\" \\* \\? \\n \\t \\r and \\x01 to \\xff';
      throw expressionError(source, span, "unknown escape in a string", hint);
    }
  }
  return parts;
}
