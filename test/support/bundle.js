import { basename } from "node:path";
import { checkout } from "./paths.js";

/** A script under test/ that imports hitctl's source, as one file that Node runs. */
export async function bundled(box, script) {
  const { buildSync } = await import("esbuild");
  const outfile = box.path(`${basename(script, ".js")}.cjs`);
  buildSync({
    entryPoints: [`${checkout}/test/${script}`],
    outfile,
    bundle: true,
    platform: "node",
    external: ["koffi"],
    define: { "import.meta.url": JSON.stringify(`${checkout}/dist/core.cjs`) },
  });
  return outfile;
}
