import type { Caveat } from "../counting/caveats.ts";
import type { ProbeOf } from "../query/probe.ts";

export type UserProbe = ProbeOf<"uprobe" | "uretprobe" | "usdt">;

/**
 * Registers go by their full-width names: rax to r15, rsp, rbp and rip on x86; x0 to x30 and sp on arm64.
 * rip holds the address of the probed instruction.
 */
export type ArgumentLocation =
  /** `secondByte` is for %ah and the like. */
  | { kind: "register"; register: string; secondByte?: true }
  | { kind: "constant"; value: bigint }
  | { kind: "memory"; base: string; offset: bigint; index?: { register: string; scale: number } }
  | { kind: "unreadable" };

/** An integer: the low `size` bytes of a register or constant, or `size` bytes of user memory. */
export interface UserArgument {
  size: 1 | 2 | 4 | 8;
  signed: boolean;
  location: ArgumentLocation;
}

/** One instruction to probe. Several sites may share a name, and are then one event. */
export interface UserSite {
  /** `uprobe:PATH:NAME`, with the path as it was typed. */
  name: string;
  shortName: string;
  provider: string;
  /** The offset of the instruction in the file. */
  offset: number;
  /** The file offset of the 16-bit word that tells the program that a USDT probe is in use. */
  semaphoreOffset?: number;
  /** What `arg0` and up stand for: a marker's arguments, or six of a function's at its entry; none at a return. */
  arguments: readonly UserArgument[];
  /** What `ret` stands for, on a uretprobe. */
  result?: UserArgument;
}

export interface FoundSites {
  /** No two have one offset, but for USDT markers of different names. */
  sites: UserSite[];
  /** Lines for the user, about matches that were left out or whose counts may mislead. */
  notices: string[];
  /** Those of the notices that make a count inexact. */
  caveats?: Caveat[];
}
