import type { Caveat } from "../counting/caveats.ts";
import type { ProbeOf } from "../query/probe.ts";

export type FunctionProbe = ProbeOf<"uprobe" | "uretprobe">;
export type UserProbe = FunctionProbe | ProbeOf<"usdt">;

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

/** The part that a site plays in counting a function's returns. */
export interface ExitRole {
  /**
   * - `return`: a return instruction that only this function's calls reach.
   * - `shared`: one that other calls reach too. It counts for a call that has passed this function's `entry`,
   *   which may also be its tail call.
   * - `jump` and `arrival`: a later tail call, and the entry of the function that it leads to.
   * - `swap`: the kernel's return probe, which swaps the return address for one of its own.
   * - `none`: the entry of a function that never returns, which gives its event a place.
   */
  role: "entry" | "jump" | "arrival" | "return" | "shared" | "swap" | "none";
  /** The function's address less the site's. */
  toEntry: number;
  /** Set on all sites of a function with shared returns: what tells its open calls apart. Go moves its stacks. */
  frames?: "stack" | "goroutine";
}

/** Where the calls that a return's site ends begin, with their arguments in place. */
export interface FunctionEntry {
  offset: number;
  inGoroutine?: boolean;
  /** Set if the function's code jumps back there. */
  loops?: boolean;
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
  /** Set where the kernel raises the wrong copy of the semaphore in a new process: its address less the site's. */
  toSemaphore?: number;
  /** What `arg0` and up stand for: a marker's arguments, or six of a function's as they are at its entry. */
  arguments: readonly UserArgument[];
  /** What `ret` stands for, on a uretprobe. */
  result?: UserArgument;
  /** On a uretprobe. The first release stored sites without it: each is a kernel's return probe for all processes. */
  exit?: ExitRole;
  /** On a uretprobe, unless the entry takes no probe. */
  entry?: FunctionEntry;
}

export interface FoundSites {
  /** Two have one offset only for USDT markers of different names, or for the returns of different functions. */
  sites: UserSite[];
  /** Lines for the user, about matches that were left out or whose counts may mislead. */
  notices: string[];
  /** Those of the notices that every result repeats. */
  caveats?: Caveat[];
  /** The symbols of the matched functions that a library exports. */
  exports?: string[];
}

export interface SiteOptions {
  /** The root directory of a process that runs the file, where its debug file may be. */
  root?: string;
  cacheDirectory?: () => string;
  /** A listing shows no caveats, and so spares the work of finding them. */
  isListing?: boolean;
}
