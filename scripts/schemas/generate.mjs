/** Makes a JSON Schema of each type in outputs.ts. */
import { fileURLToPath } from "node:url";
import generator from "ts-json-schema-generator";

const { AnnotatedType, ArrayType, NeverType, NumberType, ObjectProperty, ObjectType, StringType } = generator;

const inCheckout = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));

const config = {
  ...generator.DEFAULT_CONFIG,
  path: inCheckout("scripts/schemas/outputs.ts"),
  tsconfig: inCheckout("tsconfig.json"),
  skipTypeCheck: true,
  // No definitions and no references: each file stands alone.
  expose: "none",
  topRef: false,
  // Later versions add members.
  additionalProperties: true,
};

const integer = (keywords) => new AnnotatedType(new NumberType(), { type: "integer", ...keywords }, false);
const matching = (pattern) => new AnnotatedType(new StringType(), { pattern }, false);

/** The members of an object type or an intersection, with those that it inherits. */
function membersOf(given) {
  const type = generator.derefType(given);
  if (type instanceof generator.IntersectionType) return type.getTypes().flatMap(membersOf);
  if (!(type instanceof ObjectType)) throw new Error(`Pick and its like need an object type, not ${type.getName()}`);
  return [...type.getBaseTypes().flatMap(membersOf), ...type.getProperties()];
}

let objectCount = 0;
const objectOf = (members) => new ObjectType(`object-${objectCount++}`, [], members, true);
const requiredIf = (required) => (member) => new ObjectProperty(member.getName(), member.getType(), required);
const isNamedIn = (keys, member) => generator.extractLiterals(keys).includes(member.getName());

/** The types that are not left to the generator, by name. `isWide` marks what may lie beyond 2^53. */
const specialTypes = new Map(
  Object.entries({
    number: () => integer({ minimum: 0 }),
    bigint: () => integer({ minimum: 0, isWide: true }),
    Signed: (narrow) => integer(narrow ? {} : { isWide: true }),
    Real: () => new NumberType(),
    Iterable: (item) => new ArrayType(item),
    RawJson: () => new NeverType(),
    // The generator's own mapped types lose inherited members, and keywords such as `minimum`.
    Pick: (type, keys) => objectOf(membersOf(type).filter((member) => isNamedIn(keys, member))),
    Omit: (type, keys) => objectOf(membersOf(type).filter((member) => !isNamedIn(keys, member))),
    Partial: (type) => objectOf(membersOf(type).map(requiredIf(false))),
    Required: (type) => objectOf(membersOf(type).map(requiredIf(true))),
    // Later versions add codes.
    CaveatCode: () => matching("^[a-z_]+$"),
    ErrorCode: () => matching("^[A-Z_]+$"),
  }),
);

function addSpecialTypes(parser) {
  const specialType = (node) => node.pos >= 0 && specialTypes.get((node.typeName ?? node.expression ?? node).getText());
  parser.addNodeParser({
    supportsNode: (node) => Boolean(specialType(node)),
    createType: (node, context) =>
      specialType(node)(...(node.typeArguments ?? []).map((argument) => parser.createType(argument, context))),
  });
}

const twin = { description: "The same number as text, only beyond 2^53.", type: "string", pattern: "^-?\\d+$" };

/** Lists the member `NAME_text` that `jsonText` writes after a wide integer. */
function withTwins(schema) {
  if (!schema?.properties) return schema;
  const members = Object.entries(schema.properties).flatMap(([name, member]) => [
    [name, member],
    ...([member, ...(member.anyOf ?? [])].some(({ isWide }) => isWide) ? [[`${name}_text`, twin]] : []),
  ]);
  return { ...schema, properties: Object.fromEntries(members) };
}

function finished(name, schema) {
  const hasTwins = name !== "baseline-file";
  const text = JSON.stringify(schema, (key, node) =>
    key === "isWide" ? undefined : hasTwins ? withTwins(node) : node,
  );
  return {
    $schema: "http://json-schema.org/draft-07/schema#",
    title: `hitctl ${name.replace("-", " ")}`,
    ...JSON.parse(text),
  };
}

/** By file name. */
export function generateSchemas() {
  const program = generator.createProgram(config);
  const parser = generator.createParser(program, config, addSpecialTypes);
  const outputs = new generator.SchemaGenerator(program, parser, generator.createFormatter(config), config);
  const { properties } = outputs.createSchema("Outputs");
  return Object.fromEntries(Object.entries(properties).map(([name, schema]) => [name, finished(name, schema)]));
}
