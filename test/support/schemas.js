import { readFileSync } from "node:fs";
import { join } from "node:path";
import Ajv from "ajv";
import { expect } from "vitest";
import { checkout } from "./paths.js";

const ajv = new Ajv({ strict: true, allowUnionTypes: true, allErrors: true });
const validators = new Map();

/** The shipped schemas allow members that they do not know. Here none may be missing from them. */
const closed = (_, node) =>
  node?.type === "object" && node.properties ? { ...node, additionalProperties: false } : node;

export function validatorOf(name) {
  const load = () => JSON.parse(readFileSync(join(checkout, `schemas/${name}.json`), "utf8"), closed);
  if (!validators.has(name)) validators.set(name, ajv.compile(load()));
  return validators.get(name);
}

/** Checks that there is at least one document, and that each fits the schema. */
export function expectValid(name, ...documents) {
  const validate = validatorOf(name);
  expect(documents.length, `the output of ${name}`).toBeGreaterThan(0);
  for (const document of documents) {
    expect(validate(document) || validate.errors, `${name}: ${JSON.stringify(document).slice(0, 2000)}`).toBe(true);
  }
}
