/** Builds dist/flame-graph.html: the page with its scripts, styles and their licences inside, and a gap for the profile. */
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const directory = "src/output/stacks/flame-graph";

// Names stay as they are, because d3-flame-graph recognises its nodes by their class's name.
const { outputFiles, metafile } = await build({
  entryPoints: [`${directory}/page.js`],
  outdir: "dist",
  bundle: true,
  format: "iife",
  minifyWhitespace: true,
  minifySyntax: true,
  metafile: true,
  write: false,
  logLevel: "warning",
});

const output = (extension) => outputFiles.find(({ path }) => path.endsWith(extension)).text;

const packages = new Set(Object.keys(metafile.inputs).flatMap((path) => /^.*node_modules\/[^/]+/.exec(path) ?? []));
const licences = [...packages]
  .sort()
  .map((path) => `${path.split("/").at(-1)}\n\n${readFileSync(`${path}/LICENSE`, "utf8")}`);

const assets = [
  `<style>${output(".css")}</style>`,
  '<script id="profile" type="application/json">{{profile}}</script>',
  `<script>${output(".js")}</script>`,
  `<!-- This page includes the following software.\n\n${licences.join("\n").replaceAll("-->", "")}-->`,
];

mkdirSync("dist", { recursive: true });
writeFileSync(
  "dist/flame-graph.html",
  readFileSync(`${directory}/page.html`, "utf8").replace("<!-- assets -->", () => assets.join("\n")),
);
