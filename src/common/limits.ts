/** The limits that hold on every back end. docs/reference/limits.md lists them. */
import { HitctlError } from "./errors.ts";

export const MAX_NAME_LENGTH = 64;
export const MAX_DIMENSIONS = 4;
export const MAX_CELLS = 4_194_304;
/** For an indexed counter's values, on every possible CPU. */
export const MAX_COUNTER_BYTES = 512 * 1024 ** 2;
export const DEFAULT_MAX_KEYS = 10_240;
export const MAX_KEYS = 4_194_304;
export const MAX_KEY_PARTS = 8;
export const MAX_CAPTURES = 16;
export const MAX_STACK_FRAMES = 512;
export const MAX_RULES = 256;
export const MAX_PROBES = 1024;
export const MAX_PIDS = 1024;
/** The kernel keeps this much of a thread's name. */
export const MAX_COMM_BYTES = 15;
export const MAX_KEY_TEMPLATE_LENGTH = 255;
export const BUFFER_SIZE_RANGE = { min: 4096, max: 1024 ** 3 };
export const ERROR_COUNTER_SIZE = 4096;

/** `what` completes "at most N ...". */
export function checkLimit(amount: number, limit: number, what: string, hint: string): void {
  if (amount <= limit) return;
  throw new HitctlError("LIMIT_EXCEEDED", `at most ${limit} ${what}, not ${amount}`, { hint });
}

const namePattern = new RegExp(`^\\w[\\w.-]{0,${MAX_NAME_LENGTH - 1}}$`);

export const isName = (name: string): boolean => namePattern.test(name);

export function checkName(name: string): string {
  if (isName(name)) return name;
  const shown = name.length > MAX_NAME_LENGTH ? `${name.slice(0, MAX_NAME_LENGTH)}...` : name;
  throw new HitctlError("BAD_NAME", `'${shown}' cannot be a name`, {
    hint: `use 1 to ${MAX_NAME_LENGTH} letters, digits, '_', '-' and '.', and do not start with '-' or '.'`,
  });
}
