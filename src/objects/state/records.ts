/** The stored description of each counter and notifier: one JSON file for each name. */
import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { backendNames, type BackendName } from "../../counting/backend.ts";
import type { Caveat } from "../../counting/caveats.ts";
import type { Counter } from "../../counting/counter.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { checkName, isName } from "../../common/limits.ts";
import type { Notifier } from "../../counting/notifier.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { existingStateSubdirectory, stateFiles, stateSubdirectory, usingState } from "./directory.ts";
import { bootId } from "../../sys/kernel/boot.ts";

const STATE_FORMAT = 1;
const STAGED_SUFFIX = ".staged";

export interface Stored<T> {
  backend: BackendName;
  object: T;
  /** The object was made before the machine last started, so nothing of it is left but this record. */
  stale?: boolean;
}

export interface Doubted {
  /** The inexact caveats that reads have seen, since the last reset of a whole counter or in a notifier's life. */
  doubts?: Caveat[];
}

export type NotifierRecord = Notifier & Doubted;

export interface CounterRecord extends Counter, Doubted {
  /** Doubts about the counts of rules that it no longer has. They last until all of it is reset. */
  caveats?: Caveat[];
}

/** Where /proc/sys is hidden there is no telling, and the back end has the last word. */
const isOtherBoot = (id: unknown): boolean => Boolean(id && bootId()) && id !== bootId();

/** FNV-1a. It tells damage to any field, without a schema to keep in step. */
function checksum(backend: unknown, object: unknown): number {
  const text = JSON.stringify([backend, object]);
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return hash >>> 0;
}

function parseFields(text: string): Record<string, unknown> {
  try {
    return { ...(JSON.parse(text) as object) };
  } catch {
    return {};
  }
}

export const newId = (): string => `${Date.now().toString(36)}-${Math.random().toString(36).slice(2, 10) || "0"}`;

export const hasCode = (error: unknown, code: HitctlError["code"]): error is HitctlError =>
  error instanceof HitctlError && error.code === code;

export class RecordStore<T extends { id: string; name: string }> {
  constructor(
    readonly noun: "counter" | "notifier",
    /** The command that removes one. */
    readonly removal: string,
  ) {}

  private get directoryName(): string {
    return `${this.noun}s`;
  }

  private pathOf(name: string, directory = stateSubdirectory(this.directoryName)): string {
    return join(directory, `${checkName(name)}.json`);
  }

  names(): string[] {
    return stateFiles(this.directoryName)
      .flatMap((file) => (file.endsWith(".json") ? [file.slice(0, -".json".length)] : []))
      .filter(isName)
      .sort();
  }

  find(name: string): Stored<T> | undefined {
    checkName(name);
    const directory = existingStateSubdirectory(this.directoryName);
    if (!directory) return undefined;
    const path = this.pathOf(name, directory);
    const text = usingState(() => unlessErrno(["ENOENT"], () => readFileSync(path, "utf8")));
    if (text === undefined) return undefined;
    const fields = parseFields(text);
    if (typeof fields.format === "number" && fields.format > STATE_FORMAT) {
      throw new HitctlError("NEWER_FORMAT", `${this.noun} '${name}' is stored in format ${fields.format}`, {
        hint: `this hitctl reads format ${STATE_FORMAT}; use the newer one that made it`,
      });
    }
    const backend = backendNames.find((known) => known === fields.backend);
    const object = fields.object as T | undefined;
    const isWhole = fields.format === STATE_FORMAT && fields.checksum === checksum(backend, object);
    if (!isWhole || !backend || object?.name !== name) {
      throw new HitctlError("STATE_DAMAGED", `the record of ${this.noun} '${name}' is damaged (${path})`, {
        hint: `${this.removal} ${name} removes it`,
      });
    }
    return { backend, object, stale: isOtherBoot(fields.boot_id) };
  }

  get(name: string): Stored<T> {
    const stored = this.find(name);
    if (stored) return stored;
    const code = this.noun === "counter" ? "NO_SUCH_COUNTER" : "NO_SUCH_NOTIFIER";
    throw new HitctlError(code, `there is no ${this.noun} '${name}'`, {
      hint: `${didYouMean(nearNames(name, this.names()))}hitctl ${this.noun} list shows what there is`,
    });
  }

  /** Like `get`, but undefined for a damaged record. */
  getUnlessDamaged(name: string): Stored<T> | undefined {
    try {
      return this.get(name);
    } catch (error) {
      if (hasCode(error, "STATE_DAMAGED")) return undefined;
      throw error;
    }
  }

  /** Every record that is not damaged. */
  all(): Stored<T>[] {
    return this.names().flatMap((name) => this.getUnlessDamaged(name) ?? []);
  }

  /** Writes the record aside, where a full disk shows. Calling the result puts it in place. */
  stage({ backend, object }: Stored<T>): () => void {
    const path = this.pathOf(object.name);
    const staged = path + STAGED_SUFFIX;
    const fields = { format: STATE_FORMAT, boot_id: bootId() ?? "", backend, checksum: checksum(backend, object) };
    usingState(() => {
      rmSync(staged, { force: true });
      writeFileSync(staged, `${JSON.stringify({ ...fields, object })}\n`, { mode: 0o600, flag: "wx" });
    });
    return () => usingState(() => renameSync(staged, path));
  }

  put(stored: Stored<T>): void {
    this.stage(stored)();
  }

  private stagedPaths(): string[] {
    const files = stateFiles(this.directoryName).filter((name) => name.endsWith(STAGED_SUFFIX));
    return files.map((file) => join(stateSubdirectory(this.directoryName), file));
  }

  /** What killed commands had written aside, and not put in place. */
  staged(): Partial<T>[] {
    return this.stagedPaths().map((path) => parseFields(readFileSync(path, "utf8")).object ?? {});
  }

  discardStaged(): void {
    for (const path of this.stagedPaths()) rmSync(path, { force: true });
  }

  remove(name: string): void {
    usingState(() => rmSync(this.pathOf(name), { force: true }));
  }
}

export const counterRecords = new RecordStore<CounterRecord>("counter", "hitctl counter destroy");
export const notifierRecords = new RecordStore<NotifierRecord>("notifier", "hitctl notifier remove");
