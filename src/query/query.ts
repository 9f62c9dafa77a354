/** A rule's or notifier's text, parsed: what back ends are given. */
import { columnOf, type QueryColumn } from "./columns.ts";
import { parseExpression } from "./expression/parse.ts";
import type { Expression } from "./expression/syntax.ts";
import { parseProbe, type Probe } from "./probe.ts";
import type { Scope } from "./scope.ts";
import { parseSince, type Since, type SinceText } from "./since.ts";
import { stackKindOf, type StackKind } from "./stack.ts";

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
  /** Its other words, among which may be the program that it goes on to run. */
  programArguments?: readonly string[];
  token: string;
  filter?: Expression;
  /** What a hit adds, in place of 1. */
  sum?: Expression;
  /** What each cell keeps statistics of. */
  stats?: Expression;
  since?: Since;
  /** What the columns' values make up. */
  role: "key" | "index" | "capture";
  columns: QueryColumn[];
  /** Whether each event's own fields are captured after the columns. */
  ownFields?: boolean;
  /** With a template, the only column is called `name`, and its value is the template expanded for the event. */
  keyTemplate?: string;
  ustMode?: UstMode;
  /** Whether frames have their file and line, and inlined calls are frames too. */
  lines?: boolean;
}

type QueryText = Omit<Query, "probes" | "filter" | "sum" | "stats" | "since" | "role" | "columns"> &
  SinceText & {
    probes: readonly string[];
    filter?: string;
    sum?: string;
    stats?: string;
  };

export const TEMPLATE_COLUMN = "name";

export function parseQuery(text: QueryText, role: Query["role"], sources: readonly string[]): Query {
  const { directory, scope, token, keyTemplate, ustMode, lines } = text;
  const probes = text.probes.map(parseProbe);
  const [filter, sum, stats] = [text.filter, text.sum, text.stats].map((one) =>
    one === undefined ? one : parseExpression(one),
  );
  const since = parseSince(text);
  const columns = sources.map((source) => columnOf(source, keyTemplate === undefined ? source : TEMPLATE_COLUMN));
  return { probes, directory, scope, token, filter, sum, stats, since, role, columns, keyTemplate, ustMode, lines };
}

/** The stacks that the columns ask for, by their names, unless an event has fields of those names. */
export function stacksIn({ columns }: Query): Map<string, StackKind> {
  const kinds = columns.map(({ name, expression }) => [name, stackKindOf(expression.source)] as const);
  return new Map(kinds.filter((entry): entry is [string, StackKind] => entry[1] !== undefined));
}

/** All that is evaluated at a hit of the query's probes. */
export const expressionsOf = ({ filter, sum, stats, since, columns }: Query): Expression[] =>
  [
    filter,
    sum,
    stats,
    ...(since?.match ?? []).map(({ end }) => end),
    ...columns.map(({ expression }) => expression),
  ].filter((one) => one !== undefined);
