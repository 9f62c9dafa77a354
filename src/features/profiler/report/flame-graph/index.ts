import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import type { Analysis } from "../../analysis/analysis.ts";
import { metadataPath } from "../../../../backends/sampling/metadata-format.ts";
import { printable } from "../../../../output/escape.ts";
import { fileIdentity, replaceFile } from "../../../../output/replace-file.ts";
import { HitctlError } from "../../../../common/errors.ts";
import type { StackTree } from "../../analysis/stack-tree.ts";

/** A browser slows down past this many, so the narrowest frames are merged into their callers. */
const MAX_PAGE_FRAMES = 100_000;

/** Each node's samples with those of all that it calls. */
function totalsOf(tree: StackTree): Float64Array {
  const totals = new Float64Array(tree.nodeCount);
  for (let node = tree.nodeCount - 1; node > 0; node--) {
    const total = (totals[node] = (totals[node] ?? 0) + tree.samplesOf(node));
    totals[tree.parentOf(node)] = (totals[tree.parentOf(node)] ?? 0) + total;
  }
  return totals;
}

/** What page.js reads. A frame is [parent, label, samples]; the first is the root. */
function pageData({ path, stacks: tree, samples, eventNames, caveats }: Analysis): object {
  const totals = totalsOf(tree);
  const tooNarrow = tree.nodeCount > MAX_PAGE_FRAMES ? (totals.toSorted().at(-MAX_PAGE_FRAMES - 1) ?? 0) : -1;
  const places = new Map<number, number>();
  const labelPlaces = new Map<number, number>();
  const frames: number[][] = [];
  totals.forEach((total, node) => {
    if (total <= tooNarrow && node > 0) return;
    const label = tree.labelOf(node);
    if (!labelPlaces.has(label)) labelPlaces.set(label, labelPlaces.size);
    places.set(node, frames.length);
    frames.push([places.get(tree.parentOf(node)) ?? -1, labelPlaces.get(label) ?? 0, total]);
  });
  const labels = [...labelPlaces.keys()].flatMap((label) => tree.labels[label] ?? []);
  const notes = caveats.map(({ message }) => message);
  if (tooNarrow >= 0) notes.push(`frames with at most ${tooNarrow} samples are merged into their callers`);
  return {
    file: printable(path),
    samples,
    events: eventNames.map(printable),
    notes: notes.map(printable),
    labels: labels.map(({ name, kind }) => [printable(name), kind]),
    frames,
  };
}

export function refuseToOverwriteProfile(page: string, profile: string): void {
  const identity = fileIdentity(page);
  if (identity === undefined || ![profile, metadataPath(profile)].map(fileIdentity).includes(identity)) return;
  throw new HitctlError("USAGE", `${page} is the profile itself`, { hint: "name another file for the page" });
}

/** One HTML file that needs nothing else. The build puts its template beside the bundle. */
export function writeFlameGraph(path: string, analysis: Analysis): Promise<void> {
  const template = readFileSync(createRequire(import.meta.url).resolve("./flame-graph.html"), "utf8");
  // With no "<" in it, the data cannot end its script element.
  const data = JSON.stringify(pageData(analysis)).replaceAll("<", "\\u003c");
  // A page's name may start with a dash.
  return replaceFile(path.replace(/^-/, "./-"), (sink) => sink.write(template.replace("{{profile}}", () => data)));
}
