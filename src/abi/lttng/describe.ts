/** The catalogs as plain data, and the way back from a request's number to its name. */
import type { Direction } from "../ioctl.ts";
import type { AnyType, Struct } from "../layout.ts";
import { catalogs, type Catalog } from "./catalog.ts";
import { dialectNames, type DialectName } from "./dialect-names.ts";

export interface RequestDescription {
  name: string;
  /** As `0x40C0F684`. */
  number: string;
  direction: Direction;
  size: number;
  /** Its type; null if the number encodes none. */
  argument: string | null;
}

export interface FieldDescription {
  name: string;
  offset: number;
  size: number;
  type: string;
}

export interface DialectDescription {
  dialect: DialectName;
  requests: RequestDescription[];
  structs: { name: string; size: number; fields: FieldDescription[] }[];
  enums: { name: string; values: Record<string, number> }[];
}

export const requestText = (number: number): string => `0x${number.toString(16).toUpperCase().padStart(8, "0")}`;

const isComposite = (type: AnyType): type is Struct => "members" in type;

const memberNames = (value: unknown): string => Object.keys(value ?? {}).join();

function typeName({ structs }: Catalog, type: AnyType): string {
  const [, length] = /^struct(.*)/.exec(type.label) ?? [];
  if (length === undefined) return type.label;
  const named = Object.entries(structs);
  // An array shows its element's type only in what it decodes. From 2.14 on, an event's padding has a name.
  const [element] = [type.read(Buffer.alloc(type.size), 0)].flat();
  const [name] =
    named.find(([, struct]) => struct === type) ??
    named.find(([, struct]) => memberNames(struct.members) === memberNames(element)) ??
    named.find(([, struct]) => struct.size === type.size) ??
    [];
  return `struct ${name}${length}`;
}

/** The members of a union `u` follow it, as `u.NAME`. */
function fieldsOf(catalog: Catalog, struct: Struct, prefix = "", start = 0): FieldDescription[] {
  return Object.entries(struct.members).flatMap(([member, type]) => {
    const name = prefix + member;
    const offset = start + (struct.offsets[member] ?? 0);
    const inner = isComposite(type) && type.label === "union" ? fieldsOf(catalog, type, `${name}.`, offset) : [];
    return [{ name, offset, size: type.size, type: typeName(catalog, type) }, ...inner];
  });
}

function requestsOf(catalog: Catalog): RequestDescription[] {
  return Object.entries(catalog.requests).map(([name, { number, direction, argument }]) => ({
    name,
    number: requestText(number),
    direction,
    size: argument?.size ?? 0,
    argument: argument ? typeName(catalog, argument) : null,
  }));
}

export function describeDialect(dialect: DialectName): DialectDescription {
  const catalog = catalogs[dialect];
  return {
    dialect,
    requests: requestsOf(catalog),
    structs: Object.entries(catalog.structs).map(([name, struct]) => ({
      name,
      size: struct.size,
      fields: fieldsOf(catalog, struct),
    })),
    enums: Object.entries(catalog.enums).map(([name, values]) => ({ name, values })),
  };
}

export type NamedRequest = RequestDescription & { dialects: DialectName[] };

/** The requests whose numbers equal `number` in the bits of `mask`, with the dialects that know each by that name. */
export function findRequests(number: number, among: readonly DialectName[] = dialectNames, mask = ~0): NamedRequest[] {
  const found = new Map<string, NamedRequest>();
  for (const dialect of among) {
    for (const request of requestsOf(catalogs[dialect])) {
      if (((Number(request.number) ^ number) & mask) !== 0) continue;
      const key = `${request.name} ${request.number}`;
      found.set(key, { ...request, dialects: [...(found.get(key)?.dialects ?? []), dialect] });
    }
  }
  return [...found.values()];
}
