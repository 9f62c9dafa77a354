import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import type { BackendContext } from "../../counting/backend.ts";
import { type Cleanup, withCleanup } from "../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../common/errors.ts";
import type { BpfMap } from "../../sys/kernel/bpf.ts";
import { livesElsewhere, Pins, type PinFolder } from "./pins.ts";
import { Status } from "./status.ts";
import type { FoundInFiles } from "./probes/hook.ts";
import type { Place, Counter } from "../../counting/counter.ts";
import { type Ledger, isLedger, LEDGER_FORMAT, newLedger } from "./metadata.ts";
import { explained } from "./failures.ts";

type Kind = "counter" | "notifier";
type Named = Pick<Counter, "id" | "name">;

/** Where one named object is kept: a folder of pins, and its ledger in the state directory. */
export class Stored {
  readonly folder: PinFolder;
  private readonly ledgerPath: string;

  constructor(
    context: BackendContext,
    private readonly kind: Kind,
    private readonly object: Named,
  ) {
    this.folder = new Pins(context).folderOf(`${kind}s`).child(object.id);
    this.ledgerPath = `${context.stateFolder()}/${kind}-${object.id}.json`;
  }

  private get removal(): string {
    return `hitctl ${this.kind} ${this.kind === "counter" ? "destroy" : "remove"} ${this.object.name}`;
  }

  private lost(): HitctlError {
    return new HitctlError("OBJECT_LOST", `${this.kind} ${this.object.name} is lost: its pins are gone`, {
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
    throw new HitctlError("NEWER_FORMAT", `${this.kind} ${this.object.name} was made by a newer hitctl`, {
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

  /** Fails with IN_USE if its pins are missing here only because they are in another mount namespace. */
  checkGone(): void {
    const home = this.folder.exists() ? undefined : this.parseLedger()?.home;
    if (!home || !livesElsewhere(home)) return;
    const message = `${this.kind} '${this.object.name}' is pinned in another mount namespace, and still counts`;
    throw new HitctlError("IN_USE", message, {
      hint: `run the command in ${home.mountNamespace}: lsns -t mnt shows its processes, and nsenter -m enters it`,
    });
  }

  async remove(): Promise<void> {
    await this.folder.remove();
    for (const path of [this.ledgerPath, `${this.ledgerPath}.next`]) rmSync(path, { force: true });
  }
}

/** What all the counters, and all the notifiers, of a state directory have in common. */
export abstract class Store<T extends Named & { enabled: boolean }> {
  private readonly pins: Pins;

  constructor(
    protected readonly context: BackendContext,
    private readonly kind: Kind,
  ) {
    this.pins = new Pins(context);
  }

  private stored(object: Named): Stored {
    return new Stored(this.context, this.kind, object);
  }

  protected use<R>(object: T, action: (stored: Stored, cleanup: Cleanup) => R | Promise<R>): Promise<R> {
    return explained(() => withCleanup((cleanup) => action(this.stored(object), cleanup)));
  }

  /** Pins what every object has, and runs `fill`. The object is removed again if that fails. */
  protected make(
    object: T,
    widths: number[],
    fill: (stored: Stored, cleanup: Cleanup) => Promise<void>,
  ): Promise<string[]> {
    return this.use(object, async (stored, cleanup) => {
      const notices = this.pins.mount();
      const status = Status.create(cleanup);
      status.setEnabled(object.enabled);
      stored.writeLedger(newLedger(widths, status));
      stored.folder.pin("status", status.map);
      await fill(stored, cleanup);
      return notices;
    }).catch(async (error: unknown) => {
      await this.remove(object);
      throw error;
    });
  }

  setEnabled(object: T): Promise<void> {
    return this.use(object, (stored, cleanup) => stored.openStatus(cleanup).setEnabled(object.enabled));
  }

  checkGone(object: T): void {
    this.stored(object).checkGone();
  }

  remove(object: Named): Promise<void> {
    return explained(() =>
      this.stored(object)
        .remove()
        .then(() => this.pins.unmountIfUnused()),
    );
  }

  /** Brings an object whose change was interrupted into line with its record. */
  protected repair(object: T): Promise<void> {
    return this.setEnabled(object);
  }

  reconcile(wanted: T[]): Promise<void> {
    return explained(async () => {
      const ledgerName = new RegExp(`^${this.kind}-(.+)\\.json`);
      const withLedger = readdirSync(this.context.stateFolder()).flatMap((name) => ledgerName.exec(name)?.[1] ?? []);
      for (const id of new Set([...this.pins.folderOf(`${this.kind}s`).names(), ...withLedger])) {
        if (!wanted.some((object) => object.id === id)) await this.stored({ id, name: id }).remove();
      }
      this.pins.unmountIfUnused();
      for (const object of wanted) {
        await this.repair(object).catch((error: unknown) => {
          // The next command that names this object reports it; the others must go on.
          if (!(error instanceof HitctlError)) throw error;
        });
      }
    });
  }
}
