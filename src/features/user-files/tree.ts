/** Scalars stay text, so that `no`, `010` and 64-bit numbers mean what the field that holds them says. */
export type Tree = { line: number } & (
  | { kind: "scalar"; text: string; quoted: boolean }
  | { kind: "list"; items: Tree[] }
  | { kind: "map"; members: [name: Tree, value: Tree][] }
);

/**
 * The tree of a text that is strict JSON, as a large baseline is; else undefined. The YAML parser would give the same
 * at many times the cost, and JSON.parse alone would lose lines, repeated names and the digits of large numbers.
 */
export function jsonTree(source: string): Tree | undefined {
  try {
    JSON.parse(source);
  } catch {
    return undefined;
  }
  const open: { line: number; items: Tree[] }[] = [];
  let current = { line: 1, items: [] as Tree[] };
  let line = 1;
  for (const [token] of source.matchAll(/"[^"\\]*(?:\\.[^"\\]*)*"|[\w.+-]+|[[\]{}\n]/g)) {
    if (token === "\n") {
      line++;
    } else if (token === "[" || token === "{") {
      open.push(current);
      current = { line, items: [] };
    } else if (token === "]" || token === "}") {
      const closed = current;
      current = open.pop() ?? current;
      current.items.push(
        token === "]" ? { ...closed, kind: "list" } : { line: closed.line, kind: "map", members: pairs(closed.items) },
      );
    } else {
      const quoted = token.startsWith('"');
      current.items.push({ line, kind: "scalar", text: quoted ? (JSON.parse(token) as string) : token, quoted });
    }
  }
  return current.items[0];
}

const pairs = (items: Tree[]): [Tree, Tree][] =>
  Array.from({ length: items.length / 2 }, (_, i) => items.slice(2 * i, 2 * i + 2) as [Tree, Tree]);
