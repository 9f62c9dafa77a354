/** Whose hits a rule is about. */
import type { GlobPart } from "./glob.ts";

/** Conditions that must all hold. An empty scope is the whole system. */
export interface Scope {
  /** These processes, and the children that they start from now on. One process is a number. */
  pid?: number | number[];
  /** These processes and all their descendants. */
  tree?: number[];
  /** A glob for the name of a process. */
  comm?: string;
  /** The full name of a systemd unit. */
  unit?: string;
  /** The whole id of a container. */
  container?: string;
  /** An absolute path in a cgroup2 mount; its descendants are included. */
  cgroup?: string;
  uid?: number;
}

/** A process, told from a later one with its pid by its start time in clock ticks, where /proc shows that. */
export interface ProcessIdentity {
  pid: number;
  startTicks?: number;
}

/** A scope, with what it named when its rule was made. Rules and notifiers are stored with these members. */
export interface Target {
  scope: Scope;
  /** That of its cgroup, or else of its container or unit, if there was one. */
  cgroupId?: string;
  /** Those of `rootsOf` that ran. The first release did not keep them. */
  processes?: ProcessIdentity[];
  /** Where those ids are valid. */
  pidNamespace?: string;
  /** How many children the processes of `pid` had already. */
  childrenLeftOut?: number;
}

export const scopeMembers = ["pid", "tree", "comm", "unit", "container", "cgroup", "uid"] as const;

export const membersGiven = (scope: Scope): (keyof Scope)[] => scopeMembers.filter((name) => scope[name] !== undefined);

/** The processes that the scope starts from. Beside `pid`, a tree that holds those processes adds nothing. */
export const rootsOf = ({ pid, tree = [] }: Scope): number[] => (pid === undefined ? tree : [pid].flat());

/** Whether the descendants that the roots have already are in the scope. */
export const isTree = ({ pid, tree }: Scope): boolean => pid === undefined && tree !== undefined;

/** Whether the scope is one group of processes, such as a service, and not whatever a user or anyone may start. */
export const isNarrow = (scope: Scope): boolean => membersGiven(scope).some((name) => name !== "uid");

/** The scope as its flags, for a message. */
export const scopeFlags = (scope: Scope): string =>
  membersGiven(scope)
    .map((name) => `--${name} ${String(scope[name])}`)
    .join(" ");

/** A name is matched byte by byte, since the kernel may have cut it in the middle of a character. */
export const commGlob = (glob: string): GlobPart[] =>
  (glob.match(/\\[*?]|./gsu) ?? []).flatMap((piece): GlobPart[] =>
    piece === "*" || piece === "?" ? [piece] : [...Buffer.from(piece.replace(/^\\(?=.)/, ""))],
  );
