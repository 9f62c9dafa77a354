import type { EventField, EventInfo } from "../../../../query/event.ts";

export interface UstField extends EventField {
  /** Text that has a length in place of a final NUL. */
  counted?: boolean;
}

export interface Tracepoint {
  /** False if only a place that fires it was found. */
  hasProvider: boolean;
  /** Undefined where the fields are not known. */
  fields?: readonly UstField[];
  /** Whether the provider is known to handle counter events. */
  takesCounterEvents: boolean;
}

/** What is known of a tracepoint: its name and fields, its name alone, or nothing. */
export interface KnownTracepoint {
  name?: string;
  fields?: readonly UstField[];
}

/** By `provider:event`. */
export type Catalog = Map<string, Tracepoint>;

/** Several files may provide one name. The catalog then keeps only what is true of them all. */
export function addTracepoint(catalog: Catalog, name: string, tracepoint: Tracepoint): void {
  const known = catalog.get(name);
  if (!known?.hasProvider) {
    catalog.set(name, tracepoint);
  } else if (tracepoint.hasProvider) {
    catalog.set(name, {
      hasProvider: true,
      fields: JSON.stringify(known.fields) === JSON.stringify(tracepoint.fields) ? known.fields : undefined,
      takesCounterEvents: known.takesCounterEvents && tracepoint.takesCounterEvents,
    });
  }
}

const MAX_ARGS = 6;

export function eventInfo(name: string, fields: readonly UstField[] = []): EventInfo<UstField> {
  const [provider = "", shortName = ""] = name.split(":");
  return { name: `ust:${name}`, provider, shortName, fields, args: fields.slice(0, MAX_ARGS) };
}
