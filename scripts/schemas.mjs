/** Writes schemas/ from the definitions in scripts/schemas/. */
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { format, resolveConfig } from "prettier";
import { schemas } from "./schemas/index.mjs";

rmSync("schemas", { recursive: true, force: true });
mkdirSync("schemas");
for (const [name, schema] of Object.entries(schemas)) {
  const filepath = `schemas/${name}.json`;
  writeFileSync(filepath, await format(JSON.stringify(schema), { ...(await resolveConfig(filepath)), filepath }));
}
