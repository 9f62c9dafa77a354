/** Typed access to a user's file. Every mistake is reported with the file, the line and the cause. */
import { HitctlError } from "../../common/errors.ts";
import { parseCount, type Range } from "../../common/quantities.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { badFile, blaming } from "./places.ts";
import { readTree } from "./syntax.ts";
import type { Tree } from "./tree.ts";

export type Fields<Name extends string> = Partial<Record<Name, Entry>>;

const kindTexts = { scalar: "a single value", list: "a list", map: "fields" };
const MAX_QUOTED_LENGTH = 80;

const quoted = (text: string): string =>
  `'${text.length > MAX_QUOTED_LENGTH ? `${text.slice(0, MAX_QUOTED_LENGTH)}...` : text}'`;

export class Entry {
  constructor(
    private readonly path: string,
    private readonly tree: Tree,
    /** What messages call this entry. */
    readonly label: string,
    private readonly line = tree.line,
  ) {}

  get place(): string {
    return `${this.path}:${this.line}`;
  }

  get isScalar(): boolean {
    return this.tree.kind === "scalar";
  }

  get isList(): boolean {
    return this.tree.kind === "list";
  }

  get isQuoted(): boolean {
    return this.tree.kind === "scalar" && this.tree.quoted;
  }

  get isNull(): boolean {
    return this.tree.kind === "scalar" && !this.tree.quoted && /^(?:|~|null|Null|NULL)$/.test(this.tree.text);
  }

  error(message: string, hint: string): HitctlError {
    return badFile(this.place, message, hint);
  }

  /** Reports what `action` throws as a mistake on this line. */
  check<T>(action: () => T): T {
    return blaming(this.place, action, "BAD_FILE");
  }

  /** The value as it is written, spaces and all. */
  exactText(): string {
    if (this.isNull) throw this.error(`${this.label} has no value`, "give it one, or remove the line");
    if (this.tree.kind === "scalar") return this.tree.text;
    throw this.mismatch("scalar", "put quotes round text that starts with [ or {, or holds ': '");
  }

  text(): string {
    return this.exactText().trim();
  }

  parse<T>(parser: (text: string, what: string) => T): T {
    const text = this.text();
    return this.check(() => parser(text, this.label));
  }

  count(range?: Range<bigint>): bigint {
    return this.parse((text, what) => parseCount(text, what, range));
  }

  integer({ min, max }: Range<number>): number {
    return Number(this.count({ min: BigInt(min), max: BigInt(max) }));
  }

  choice<T extends string>(choices: readonly T[]): T {
    return this.oneOf(choices, this.text(), `${this.label} cannot be`, "the choices");
  }

  boolean(): boolean {
    const text = this.text();
    if (/^(?:true|yes|on|false|no|off)$/i.test(text)) return /^(?:true|yes|on)$/i.test(text);
    throw this.error(`${this.label} cannot be ${quoted(text)}`, "write true or false");
  }

  /** The items of a list. Anything else is a list of one, and no value a list of none. */
  items(): Entry[] {
    if (this.tree.kind !== "list") return this.isNull ? [] : [this];
    return this.tree.items.map((item) => new Entry(this.path, item, this.label));
  }

  /** The members of a map, each labelled with its name. No value is a map of none. */
  members(): Map<string, Entry> {
    const members = new Map<string, Entry>();
    if (this.isNull) return members;
    if (this.tree.kind !== "map")
      throw this.mismatch("map", "write one 'name: value' a line, with a space after the colon");
    const merged: Entry[] = [];
    for (const [nameTree, tree] of this.tree.members) {
      const nameEntry = new Entry(this.path, nameTree, "a name");
      const name = nameTree.kind === "scalar" && nameTree.text !== "" ? nameTree.text : nameEntry.exactText();
      const member = new Entry(this.path, tree, name.slice(0, MAX_QUOTED_LENGTH), nameTree.line);
      const earlier = members.get(name);
      if (earlier) throw member.error(`${quoted(name)} is given twice, first on line ${earlier.line}`, "give it once");
      if (name === "<<" && !nameEntry.isQuoted) merged.push(...member.items());
      else members.set(name, member);
    }
    // YAML's merge key: what the map says itself wins, then the earlier of those merged.
    for (const [name, member] of merged.flatMap((source) => [...source.members()])) {
      if (!members.has(name)) members.set(name, member);
    }
    return members;
  }

  /** The members of a map that may have no others. */
  fields<Name extends string>(names: readonly Name[]): Fields<Name> {
    // The user chooses the names of a key's fields, and one such as `constructor` must not be inherited.
    const fields: Fields<Name> = Object.create(null);
    for (const [name, member] of this.members()) {
      fields[member.oneOf(names, name, "unknown field", "the fields here")] = member;
    }
    return fields;
  }

  required(field: Entry | undefined, name: string): Entry {
    if (field) return field;
    throw this.error(`${this.label} lacks the field '${name}'`, "add it");
  }

  /** `text`, if it is among `known`. The error starts with `problem`, and its hint calls the known ones `noun`. */
  private oneOf<T extends string>(known: readonly T[], text: string, problem: string, noun: string): T {
    const found = known.find((candidate) => candidate === text);
    if (found !== undefined) return found;
    const hint = `${didYouMean(nearNames(text, known))}${noun} are ${known.join(", ")}`;
    throw this.error(`${problem} ${quoted(text)}`, hint);
  }

  private mismatch(wanted: Tree["kind"], hint: string): HitctlError {
    const found = this.tree.kind === "scalar" ? quoted(this.tree.text) : kindTexts[this.tree.kind];
    return this.error(`${this.label} takes ${kindTexts[wanted]}, not ${found}`, hint);
  }
}

/** The top of a file in one of hitctl's formats. */
export const openDocument = (path: string, noun: string, newestVersion: number): Entry =>
  checkVersion(new Entry(path, readTree(path), `the ${noun}`), noun, newestVersion);

/** A file that names no version has version 1. */
export function checkVersion(top: Entry, noun: string, newestVersion: number): Entry {
  const field = top.members().get("version");
  const version = field?.integer({ min: 1, max: Number.MAX_SAFE_INTEGER }) ?? 1;
  if (version <= newestVersion) return top;
  throw new HitctlError("NEWER_FORMAT", `${field?.place}: the ${noun} has version ${version}`, {
    hint: `this hitctl reads up to version ${newestVersion}; use a newer one`,
  });
}
