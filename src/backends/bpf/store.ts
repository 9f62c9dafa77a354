import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import type { BackendContext } from "../../counting/backend.ts";
import { type Caveat, distinctCaveats } from "../../counting/caveats.ts";
import type { Cleanup } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import { type BpfMap, using } from "../../sys/kernel/bpf.ts";
import { homeOf, livesElsewhere, Pins, type PinFolder, type PinHome } from "./pins.ts";
import { changedFileCaveats, type ProbedFile } from "../../symbols/probed-file.ts";
import { Status } from "./status.ts";
import { createDeferredCounts, deferredHits } from "./code/deferred-calls.ts";
import type { FoundInFiles } from "./probes/hook.ts";
import type { Place } from "../../counting/counter.ts";

const LEDGER_FORMAT = 1;

/** What is needed to read an object's maps, and is not in them. Its format covers the maps' layouts too. */
export interface Ledger {
  format: typeof LEDGER_FORMAT;
  /** Of the columns of its keys or records. */
  widths: number[];
  labels: string[];
  /** The gate of each rule, by token. */
  gates: Record<string, number>;
  lastGate: number;
  /** With no token once their rule is detached: they hold for its counts until those are reset. */
  caveats: (Caveat & { token?: string })[];
  files: (ProbedFile & { token: string })[];
  /** Under --coalesce-hits, by token: what a rule's user probes meant when it was attached. */
  found: Record<string, string>;
  /** By token: the keys that a rule is known to count under. The first release did not keep them. */
  knownKeys?: Record<string, string>;
  home?: PinHome;
}

export const newLedger = (widths: number[], status: Status): Ledger => ({
  format: LEDGER_FORMAT,
  home: homeOf(status.map),
  widths,
  labels: [],
  gates: {},
  lastGate: -1,
  caveats: [],
  files: [],
  found: {},
});

/** The caveats that hold for every result of an object. */
export const standingCaveats = ({ caveats, files }: Pick<Ledger, "caveats" | "files">): Caveat[] =>
  distinctCaveats([...caveats, ...changedFileCaveats(files)]).map(({ code, message }) => ({ code, message }));

function isLedger(value: Partial<Ledger> | null): value is Ledger {
  const isWidth = (width: unknown): boolean => Number.isInteger(width) && Number(width) > 0;
  return (
    value?.format === LEDGER_FORMAT &&
    [value.widths, value.labels, value.caveats, value.files].every(Array.isArray) &&
    value.widths?.every(isWidth) === true &&
    [value.gates, value.found].every((record) => record instanceof Object) &&
    Number.isInteger(value.lastGate)
  );
}

/** For the members of the metadata that hold bigints, and that few commands need. */
export const encodeMember = (member: FoundInFiles | Place[]): string =>
  JSON.stringify(member, (_, value: unknown) => (typeof value === "bigint" ? { bigint: `${value}` } : value));

type Kind = "counter" | "notifier";

/** Where one named object is kept: a folder of pins, and its ledger in the state directory. */
export class Stored {
  readonly folder: PinFolder;
  private readonly ledgerPath: string;

  constructor(
    private readonly store: Store,
    private readonly object: { id: string; name: string },
  ) {
    this.folder = store.pins.folderOf(`${store.kind}s`).child(object.id);
    this.ledgerPath = `${store.context.stateFolder()}/${store.kind}-${object.id}.json`;
  }

  private get removal(): string {
    return `hitctl ${this.store.kind} ${this.store.kind === "counter" ? "destroy" : "remove"} ${this.object.name}`;
  }

  private lost(): HitctlError {
    return new HitctlError("OBJECT_LOST", `${this.store.kind} ${this.object.name} is lost: its pins are gone`, {
      hint: `use the HITCTL_BPFFS and mount namespace that it was made with, or run ${this.removal}`,
    });
  }

  damaged(): HitctlError {
    return new HitctlError("STATE_DAMAGED", `${this.ledgerPath} is damaged`, { hint: `run ${this.removal}` });
  }

  openMap(name: string): BpfMap {
    const map = this.folder.openMap(name);
    if (map) return map;
    throw this.lost();
  }

  openStatus(cleanup: Cleanup): Status {
    return new Status(this.openMap("status"), cleanup);
  }

  deferredCounts(cleanup: Cleanup): BpfMap {
    return this.folder.openOrPin("deferred", createDeferredCounts, cleanup);
  }

  /** How many hits of the rules with these gates are deferred now. An object of an earlier release may not say. */
  deferredHits(gates: readonly number[]): bigint {
    return using(this.folder.openMap("deferred"), (counts) => deferredHits(counts, gates)) ?? 0n;
  }

  /** Undefined if there is none, and null if it is not JSON. */
  private parseLedger(): Partial<Ledger> | null | undefined {
    const text = unlessErrno(["ENOENT"], () => readFileSync(this.ledgerPath, "utf8"));
    try {
      return text === undefined ? undefined : (JSON.parse(text) as Partial<Ledger> | null);
    } catch {
      return null;
    }
  }

  readLedger(): Ledger {
    const ledger = this.parseLedger();
    if (ledger === undefined) throw this.folder.exists() ? this.damaged() : this.lost();
    if (isLedger(ledger)) return ledger;
    if (!(Number(ledger?.format) > LEDGER_FORMAT)) throw this.damaged();
    throw new HitctlError("NEWER_FORMAT", `${this.store.kind} ${this.object.name} was made by a newer hitctl`, {
      hint: "upgrade hitctl",
    });
  }

  decodeMember<T extends FoundInFiles | Place[]>(text: string | undefined): T {
    try {
      return JSON.parse(text ?? "", (_, value) => (value?.bigint ? BigInt(value.bigint) : value)) as T;
    } catch {
      throw this.damaged();
    }
  }

  writeLedger(ledger: Ledger): void {
    const staged = `${this.ledgerPath}.next`;
    writeFileSync(staged, JSON.stringify(ledger), { mode: 0o600 });
    renameSync(staged, this.ledgerPath);
  }

  /** Another command may add labels while this one reads, and writes the ledger before any row can hold them. */
  labelReader(ledger: Ledger): (number: number) => string {
    let { labels } = ledger;
    return (number) => {
      if (number >= labels.length) ({ labels } = this.readLedger());
      const label = labels[number];
      if (label === undefined) throw this.damaged();
      return label;
    };
  }

  /** Fails with IN_USE if its pins are missing here only because they are in another mount namespace. */
  checkGone(): void {
    const home = this.folder.exists() ? undefined : this.parseLedger()?.home;
    if (!home || !livesElsewhere(home)) return;
    const message = `${this.store.kind} '${this.object.name}' is pinned in another mount namespace, and still counts`;
    throw new HitctlError("IN_USE", message, {
      hint: `run the command in ${home.mountNamespace}: lsns -t mnt shows its processes, and nsenter -m enters it`,
    });
  }

  async remove(): Promise<void> {
    await this.folder.remove();
    for (const path of [this.ledgerPath, `${this.ledgerPath}.next`]) rmSync(path, { force: true });
    this.store.pins.unmountIfUnused();
  }
}

/** All the counters, or all the notifiers, of a state directory. */
export class Store {
  readonly pins: Pins;

  constructor(
    readonly context: BackendContext,
    readonly kind: Kind,
  ) {
    this.pins = new Pins(context);
  }

  of(object: { id: string; name: string }): Stored {
    return new Stored(this, object);
  }

  /** Runs `fill` on a new object, which is removed again if that fails. Returns notices. */
  async create(object: { id: string; name: string }, fill: (stored: Stored) => Promise<void>): Promise<string[]> {
    const stored = this.of(object);
    try {
      const notices = this.pins.mount();
      await fill(stored);
      return notices;
    } catch (error) {
      await stored.remove();
      throw error;
    }
  }

  /** Removes whatever is kept of objects other than `wanted`, and calls `repair` on those that can be read. */
  async reconcile<T extends { id: string }>(wanted: readonly T[], repair: (object: T) => Promise<void>): Promise<void> {
    const ledgerName = new RegExp(`^${this.kind}-(.+)\\.json`);
    const withLedger = readdirSync(this.context.stateFolder()).flatMap((name) => ledgerName.exec(name)?.[1] ?? []);
    for (const id of new Set([...this.pins.folderOf(`${this.kind}s`).names(), ...withLedger])) {
      if (!wanted.some((object) => object.id === id)) await this.of({ id, name: id }).remove();
    }
    this.pins.unmountIfUnused();
    for (const object of wanted) {
      try {
        await repair(object);
      } catch (error) {
        // The next command that names this object reports it; the others must go on.
        if (!(error instanceof HitctlError)) throw error;
      }
    }
  }
}
