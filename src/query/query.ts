/** A rule's or notifier's text, parsed: what back ends are given. */
import { columnOf, type QueryColumn } from "./columns.ts";
import { parseExpression } from "./expression/parse.ts";
import type { Expression } from "./expression/syntax.ts";
import { parseProbe, type Probe } from "./probe.ts";
import type { Scope } from "./scope.ts";

export type UstMode = "counter-events" | "notifiers";

export interface Query {
  probes: Probe[];
  /** The directory that relative paths in `probes` start from. */
  directory: string;
  scope: Scope;
  /** Processes that the scope's pids cover already, as when a rule is attached anew. */
  members?: readonly number[];
  /** The name or path of the command that is counted, if one is. A short file name in a probe means what that loads. */
  program?: string;
  token: string;
  filter?: Expression;
  /** What a hit adds, in place of 1. */
  sum?: Expression;
  /** What the columns' values make up. */
  role: "key" | "index" | "capture";
  columns: QueryColumn[];
  /** Whether each event's own fields are captured after the columns. */
  ownFields?: boolean;
  /** With a template, the only column is called `name`, and its value is the template expanded for the event. */
  keyTemplate?: string;
  ustMode?: UstMode;
}

type QueryText = Omit<Query, "probes" | "filter" | "sum" | "role" | "columns"> & {
  probes: readonly string[];
  filter?: string;
  sum?: string;
};

export const TEMPLATE_COLUMN = "name";

export function parseQuery(text: QueryText, role: Query["role"], sources: readonly string[]): Query {
  const { directory, scope, token, keyTemplate, ustMode } = text;
  const probes = text.probes.map(parseProbe);
  const [filter, sum] = [text.filter, text.sum].map((one) => (one === undefined ? one : parseExpression(one)));
  const columns = sources.map((source) => columnOf(source, keyTemplate === undefined ? source : TEMPLATE_COLUMN));
  return { probes, directory, scope, token, filter, sum, role, columns, keyTemplate, ustMode };
}

export const expressionsOf = ({ filter, sum, columns }: Query): Expression[] =>
  [filter, sum, ...columns.map(({ expression }) => expression)].filter((one) => one !== undefined);
