/** Runs in the browser. Names reach the page through textContent alone. */
/* global document, window */
import flamegraph from "d3-flame-graph";
import { select } from "d3-selection";
import "./page.css";

const element = (id) => document.getElementById(id);
const profile = JSON.parse(element("profile").textContent);

const HELP = "Click a frame to zoom in; Escape zooms out.";
const HIGHLIGHT = "hsl(295 85% 72%)";
const hues = { user: 28, kernel: 205, jit: 115 };

/** A function keeps its shade wherever it appears. */
function colorOf(name, kind) {
  if (kind === "group") return "hsl(210 12% 82%)";
  let hash = 0;
  for (let i = 0; i < name.length; i++) hash = (Math.imul(hash, 31) + name.charCodeAt(i)) >>> 0;
  return `hsl(${hues[kind] - 14 + (hash % 29)} 80% ${62 + (hash % 13)}%)`;
}

const frames = profile.frames.map(([parent, label, value, before, after]) => {
  const [name, kind] = profile.labels[label];
  return { name, kind, value, before, after, parent, children: [] };
});
for (const frame of frames.slice(1)) frames[frame.parent].children.push(frame);

const count = (samples) => `${samples.toLocaleString("en")} ${profile.nouns[samples === 1 ? 0 : 1]}`;
const share = (samples) => `${count(samples)}, ${((100 * samples) / (profile.samples || 1)).toFixed(2)}%`;
const isDiff = frames[0].before !== undefined;
const largestChange = frames.reduce((most, { before, after }) => Math.max(most, Math.abs(after - before)), 1);

/** Red grew and blue shrank. The larger the change, the deeper the colour. */
function colorOfChange(change) {
  if (change === 0) return "hsl(210 12% 88%)";
  return `hsl(${change > 0 ? 0 : 215} 85% ${90 - 30 * Math.sqrt(Math.abs(change) / largestChange)}%)`;
}

const changeText = ({ before, after }) =>
  `${before.toLocaleString("en")} to ${count(after)}, ${(after - before).toLocaleString("en", { signDisplay: "exceptZero" })}`;
const amountText = (frame) => (isDiff ? changeText(frame) : share(frame.value));
const fillOf = (frame) => (isDiff ? colorOfChange(frame.after - frame.before) : colorOf(frame.name, frame.kind));
const matches = (frame, term) =>
  term !== "" && frame.parent >= 0 && frame.name.toLowerCase().includes(term.toLowerCase());

const chart = flamegraph()
  .width(element("chart").clientWidth)
  .cellHeight(20)
  .transitionDuration(0)
  .minFrameSize(0.5)
  .resetHeightOnZoom(true)
  .sort(true)
  .setColorMapper(({ data, highlight }) => (highlight ? HIGHLIGHT : fillOf(data)))
  .setLabelHandler(({ data }) => `${data.name} (${amountText(data)})`)
  .setDetailsHandler((text) => (element("details").textContent = text ?? HELP))
  .setSearchMatch(({ data }, term) => matches(data, term))
  .onClick(({ depth }) => (element("reset").disabled = depth === 0));

/** A sample counts once, however many of its frames match. */
function search(term) {
  const covered = [];
  const matched = { value: 0, before: 0, after: 0 };
  frames.forEach((frame, index) => {
    covered[index] = covered[frame.parent] || matches(frame, term);
    if (covered[index] && !covered[frame.parent]) for (const name in matched) matched[name] += frame[name];
  });
  element("matches").textContent = term === "" ? "" : `Matched ${amountText(matched)}`;
  chart.search(term);
}

function append(parent, tag, text) {
  return element(parent).appendChild(Object.assign(document.createElement(tag), { textContent: text }));
}

document.title = `${profile.file}: flame graph`;
element("file").textContent = profile.file;
element("summary").textContent = [isDiff ? changeText(frames[0]) : count(profile.samples), ...profile.events].join(
  " · ",
);
for (const note of profile.notes) append("notes", "li", note);

if (profile.samples > 0) {
  element("details").textContent = HELP;
  const kinds = Object.keys(hues).filter((kind) => frames.some((frame) => frame.kind === kind));
  const legend = isDiff
    ? Object.entries({ grew: colorOfChange(largestChange), shrank: colorOfChange(-largestChange) })
    : kinds.map((kind) => [kind, `hsl(${hues[kind]} 80% 74%)`]);
  for (const [text, color] of legend) append("legend", "span", text).style.background = color;
  select("#chart").datum(frames[0]).call(chart);
  element("search").addEventListener("input", ({ target }) => search(target.value));
  element("reset").addEventListener("click", () => chart.resetZoom());
  window.addEventListener("resize", () => chart.width(element("chart").clientWidth).update());
  window.addEventListener("keydown", (event) => {
    if (event.target === element("search")) return;
    if (event.key === "Escape") chart.resetZoom();
    if (event.key !== "/") return;
    event.preventDefault();
    element("search").focus();
  });
  // The root is at the bottom.
  window.scrollTo(0, document.body.scrollHeight);
}
