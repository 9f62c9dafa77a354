/** Stacks as keys and captures. */

/** The names of frames, innermost first. */
export type Stack = readonly string[];

export const stackKinds = ["caller", "ustack", "kstack"] as const;
export type StackKind = (typeof stackKinds)[number];

export const isStack = (value: unknown): value is Stack => Array.isArray(value);

/** Ends a stack that could not be followed to its root. */
export const TRUNCATED = "[truncated]";
/** Either of these may stand before that, to say why. */
export const NO_TABLE_YET = "[no table yet]";
export const NO_ROOM = "[no room]";

/** The `caller` of a hit in a task that has no user side. */
export const KERNEL_CALLER = "[kernel]";

/** What a key has in place of a stack that there is no room to keep. */
export const withoutRoom = (kind: StackKind): Stack | string => (kind === "caller" ? NO_ROOM : [NO_ROOM, TRUNCATED]);

/** As globs, labels and lines of text have it. */
export const stackText = (stack: Stack): string => stack.map((frame) => frame.replaceAll(";", "\\x3b")).join(";");

/** The stack that an expression asks for, unless its event has a field of that name. */
export const stackKindOf = (source: string): StackKind | undefined =>
  stackKinds.find((kind) => source.trim().replace(/^\$ctx\./, "") === kind);

/** A frame's name under `--lines`. A file goes by its last part, and a place that is not known is left out. */
export function withPlace(name: string, { file, line }: { file: string; line: number }): string {
  return file && line ? `${name} (${file.slice(file.lastIndexOf("/") + 1)}:${line})` : name;
}
