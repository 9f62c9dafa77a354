import objects from "./objects.mjs";
import run from "./run.mjs";
import tools from "./tools.mjs";
import tprof from "./tprof.mjs";

/** By file name: the command's words, joined by dashes. Each stands alone, so any validator can take it. */
export const schemas = Object.fromEntries(
  Object.entries({ ...run, ...objects, ...tprof, ...tools }).map(([name, schema]) => [
    name,
    { $schema: "http://json-schema.org/draft-07/schema#", title: `hitctl ${name.replace("-", " ")}`, ...schema },
  ]),
);
