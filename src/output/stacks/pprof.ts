/** The file that `go tool pprof` reads. Groups become its tags, and caveats its comments. */
import { createRequire } from "node:module";
import { gzipSync } from "node:zlib";
import type * as Pprof from "pprof-format";
import { printable } from "../escape.ts";
import { caveatLine } from "../print.ts";
import { stacksOf, type FrameLabel, type StackProfile } from "./call-tree.ts";

export function pprofBytes({ tree, measures, caveats }: StackProfile): Buffer {
  const { Profile, StringTable } = createRequire(import.meta.url)("pprof-format") as typeof Pprof;
  const stringTable = new StringTable();
  const text = (value: string): number => stringTable.dedup(printable(value));
  const functions = new Map<string, Pprof.FunctionInput>();
  function functionId({ name, place }: FrameLabel): number {
    const [key, id] = [`${place?.file}\0${name}`, functions.size + 1];
    // With no system name, pprof leaves the name as it is.
    if (!functions.has(key)) functions.set(key, { id, name: text(name), filename: text(place?.file ?? "") });
    return Number(functions.get(key)?.id);
  }
  const isCode = (label: number): boolean => tree.labels[label]?.kind !== "group";
  const location = tree.labels.flatMap((label, i) =>
    isCode(i)
      ? { id: i + 1, mappingId: 1, line: [{ functionId: functionId(label), line: label.place?.line ?? 0 }] }
      : [],
  );
  const tagOf = (label: number): Pprof.LabelInput => {
    const { title = "", name = "" } = tree.labels[label] ?? {};
    return { key: text(title), str: text(name) };
  };
  const sample = Array.from(stacksOf(tree), ({ frames, amount }) => ({
    locationId: frames.filter(isCode).map((label) => label + 1),
    label: frames.filter((label) => !isCode(label)).map(tagOf),
    value: measures.map(({ scale }) => BigInt(amount) * scale),
  }));
  const profile = new Profile({
    sampleType: measures.map(({ type, unit }) => ({ type: text(type), unit: text(unit) })),
    sample,
    // It says that the names are complete, so that pprof looks for no program.
    mapping: [{ id: 1, hasFunctions: true, hasFilenames: true, hasLineNumbers: true, hasInlineFrames: true }],
    location,
    function: [...functions.values()],
    comment: caveats.map((caveat) => text(caveatLine(caveat))),
    stringTable,
  });
  return gzipSync(profile.encode());
}
