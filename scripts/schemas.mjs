/** Writes schemas/ from the types of the JSON results. */
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { format, resolveConfig } from "prettier";
import { generateSchemas } from "./schemas/generate.mjs";

const schemas = generateSchemas();
rmSync("schemas", { recursive: true, force: true });
mkdirSync("schemas");
for (const [name, schema] of Object.entries(schemas)) {
  const filepath = `schemas/${name}.json`;
  writeFileSync(filepath, await format(JSON.stringify(schema), { ...(await resolveConfig(filepath)), filepath }));
}
