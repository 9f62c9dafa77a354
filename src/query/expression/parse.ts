import { HitctlError } from "../../common/errors.ts";
import { expressionError, type Expression, type Node } from "./syntax.ts";
import { globOf, integerOf, tokenize, type Token } from "./tokens.ts";

const MAX_EXPRESSION_LENGTH = 4096;
const MAX_EXPRESSION_DEPTH = 32;
const MAX_EXPRESSION_TERMS = 256;

type Operator = (Node & { kind: "binary" })["operator"];

/** Loosest first. Unlike in C, `&` and `|` bind tighter than a comparison, so `flags & 64 != 0` means what it seems to. */
const precedence: readonly (readonly Operator[])[] = [
  ["||"],
  ["&&"],
  ["==", "!=", "<", "<=", ">", ">="],
  ["|"],
  ["&"],
  ["<<", ">>"],
  ["+", "-"],
  ["*", "/", "%"],
];
const COMPARISON_LEVEL = 2;

const PATH_HINT = 'a string goes in double quotes, as in filename == "/etc/*"';

/** For a character that is out of place. */
const strayHints: Record<string, string> = {
  "=": "write == to compare",
  '"': 'close the string with "',
  "'": "close the string with '",
  "*": 'a glob goes in double quotes, as in comm == "ngin*"',
  "?": 'a glob goes in double quotes, as in comm == "ngin?"',
  "/": PATH_HINT,
  ".": PATH_HINT,
};

const tooBig = (what: string): HitctlError =>
  new HitctlError("LIMIT_EXCEEDED", `an expression may have at most ${what}`, {
    hint: "simplify it, for example with a glob or a range",
  });

class Parser {
  private readonly tokens: Token[];
  private position = 0;
  private depth = 0;
  private terms = 0;

  constructor(
    private readonly source: string,
    separator?: string,
  ) {
    if (source.length > MAX_EXPRESSION_LENGTH) throw tooBig(`${MAX_EXPRESSION_LENGTH} characters`);
    this.tokens = tokenize(source, separator);
  }

  private get next(): Token {
    const end = this.source.length;
    return this.tokens[this.position] ?? { kind: "end", text: "", start: end, end };
  }

  accept(operator: string): boolean {
    const found = this.next.kind === "operator" && this.next.text === operator;
    if (found) this.position++;
    return found;
  }

  private expected(what: string, hint: string): HitctlError {
    const { kind, text } = this.next;
    const isAfterStar = this.tokens[this.position - 1]?.text === "*";
    const known = strayHints[isAfterStar ? "*" : text];
    if (kind === "stray") {
      const operators = `the operators are ${precedence.flat().reverse().join(" ")} ! and ->`;
      return expressionError(this.source, this.next, `unexpected ${text} in an expression`, known ?? operators);
    }
    const found = kind === "end" ? "the end" : text;
    return expressionError(this.source, this.next, `expected ${what}, found ${found}`, known ?? hint);
  }

  expectEnd(): void {
    if (this.next.kind !== "end") throw this.expected("an operator", "join conditions with && or ||");
  }

  expression(level = 0): Node {
    const operators = precedence[level];
    if (!operators) return this.operand();
    let left = this.expression(level + 1);
    for (let count = 0; ; count++) {
      const token = this.next;
      const operator = operators.find((candidate) => this.accept(candidate));
      if (!operator) return left;
      if (level === COMPARISON_LEVEL && count > 0) {
        throw expressionError(this.source, token, "comparisons cannot be chained", "write a < x && x < b");
      }
      const right = this.expression(level + 1);
      left = { kind: "binary", operator, left, right, start: left.start, end: right.end };
    }
  }

  private nested(parse: () => Node): Node {
    if (++this.depth > MAX_EXPRESSION_DEPTH) throw tooBig(`${MAX_EXPRESSION_DEPTH} levels of nesting`);
    const node = parse();
    this.depth--;
    return node;
  }

  private inner(): Node {
    return this.nested(() => this.expression());
  }

  /** Takes a closing parenthesis, and returns where it ends. */
  private close(): number {
    const { end } = this.next;
    if (!this.accept(")")) throw this.expected(")", "close every parenthesis");
    return end;
  }

  private operand(): Node {
    const { start } = this.next;
    const kind = this.accept("!") ? "not" : this.accept("-") ? "negate" : undefined;
    if (kind === "negate" && this.next.kind === "integer")
      return this.primary({ ...this.next, start, text: `-${this.next.text}` });
    if (!kind) return this.members(this.primary(this.next));
    const operand = this.nested(() => this.operand());
    return { kind, operand, start, end: operand.end };
  }

  private members(operand: Node): Node {
    if (!this.accept("->")) return operand;
    const path = this.next;
    if (path.kind !== "name") throw this.expected("a member's name", "an example: file->f_inode->i_ino");
    this.position++;
    return this.nested(() => this.members({ kind: "member", operand, path, start: operand.start, end: path.end }));
  }

  private primary(token: Token): Node {
    const { start, end } = token;
    if (this.accept("(")) return { ...this.inner(), start, end: this.close() };
    if (token.kind === "operator" || token.kind === "stray" || token.kind === "end") {
      throw this.expected("a name, an integer or a string", 'an example: fd == 3 && comm == "ngin*"');
    }
    if (++this.terms > MAX_EXPRESSION_TERMS) throw tooBig(`${MAX_EXPRESSION_TERMS} names and constants`);
    this.position++;
    if (token.kind === "integer") return { kind: "integer", value: integerOf(this.source, token), start, end };
    if (token.kind === "string") return { kind: "string", parts: globOf(this.source, token), start, end };
    if (!this.accept("(")) return { kind: "name", name: token.text, start, end };
    const operands: [Node, ...Node[]] = [this.inner()];
    while (this.accept(",")) operands.push(this.inner());
    return { kind: "call", name: token.text, operands, start, end: this.close() };
  }
}

export function parseExpression(source: string): Expression {
  const parser = new Parser(source);
  const root = parser.expression();
  parser.expectEnd();
  return { source, root };
}

/** The items of a comma-separated list. Each is the text of one expression, or of two with `separator` between them. */
export function splitItems(source: string, separator?: string): [string, string?][] {
  const parser = new Parser(source, separator);
  const next = (): string => {
    const { start, end } = parser.expression();
    return source.slice(start, end);
  };
  const items: [string, string?][] = [];
  do items.push([next(), separator !== undefined && parser.accept(separator) ? next() : undefined]);
  while (parser.accept(","));
  parser.expectEnd();
  return items;
}

/** The text of each expression in a comma-separated list, such as that of `--by`. */
export const splitExpressions = (source: string): string[] => splitItems(source).map(([text]) => text);
