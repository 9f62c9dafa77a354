import { readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import type { BackendContext } from "../../../counting/backend.ts";
import { type Cleanup, withCleanup } from "../../../common/cleanup.ts";
import { HitctlError, unlessErrno } from "../../../common/errors.ts";
import type { BpfMap } from "../../../sys/kernel/bpf.ts";
import { livesElsewhere, Pins, type PinDirectory } from "./pins.ts";
import { ControlMap } from "../maps/control-map.ts";
import type { FoundInFiles } from "../probes/hook.ts";
import type { Place, Counter } from "../../../counting/counter.ts";
import { type PinMetadata, isMetadata, METADATA_FORMAT, newMetadata } from "./metadata.ts";
import { explained } from "../failures.ts";

type Kind = "counter" | "notifier";
type Named = Pick<Counter, "id" | "name">;

async function sweepDispatchers(context: BackendContext): Promise<void> {
  if (new Pins(context).directoryOf("dispatchers").names().length === 0) return;
  await new (await import("../dispatch/index.ts")).Dispatchers(context).sweep();
}

/** Where one named object is kept: a directory of pins, and its metadata in the state directory. */
export class StoredPins {
  readonly directory: PinDirectory;
  private readonly metadataPath: string;
  /** Only a counter with `--stats` has this file. */
  readonly ledgerPath: string;
  /** Only an object with stacks has this directory. */
  readonly namesPath: string;

  constructor(
    readonly context: BackendContext,
    private readonly kind: Kind,
    private readonly object: Named,
  ) {
    this.directory = new Pins(context).directoryOf(`${kind}s`).child(object.id);
    this.metadataPath = `${context.ownDirectory()}/${kind}-${object.id}.json`;
    this.ledgerPath = `${context.ownDirectory()}/${kind}-${object.id}.ledger`;
    this.namesPath = `${context.ownDirectory()}/${kind}-${object.id}.names`;
  }

  get title(): string {
    return `${this.kind} ${this.object.name}`;
  }

  private get removal(): string {
    return `hitctl ${this.kind} ${this.kind === "counter" ? "destroy" : "remove"} ${this.object.name}`;
  }

  private lost(): HitctlError {
    return new HitctlError("OBJECT_LOST", `${this.title} is lost: its pins are gone`, {
      hint: `use the HITCTL_BPFFS and mount namespace that it was made with, or run ${this.removal}`,
    });
  }

  damaged(path = this.metadataPath): HitctlError {
    return new HitctlError("STATE_DAMAGED", `${path} is damaged`, { hint: `run ${this.removal}` });
  }

  openMap(name: string, cleanup: Cleanup): BpfMap {
    const map = this.directory.openMap(name, cleanup);
    if (map) return map;
    throw this.lost();
  }

  ruleDirectory(token: string): PinDirectory {
    return this.directory.child(`rule-${token}`);
  }

  openControl(cleanup: Cleanup): ControlMap {
    return new ControlMap(this.openMap("status", cleanup), cleanup);
  }

  /** Undefined if the file is missing, and null if it is not JSON. */
  private parseMetadata(): Partial<PinMetadata> | null | undefined {
    const text = unlessErrno(["ENOENT"], () => readFileSync(this.metadataPath, "utf8"));
    try {
      return text === undefined ? undefined : (JSON.parse(text) as Partial<PinMetadata> | null);
    } catch {
      return null;
    }
  }

  readMetadata(): PinMetadata {
    const metadata = this.parseMetadata();
    if (metadata === undefined) throw this.directory.exists() ? this.damaged() : this.lost();
    if (isMetadata(metadata)) return metadata;
    if (!(Number(metadata?.format) > METADATA_FORMAT)) throw this.damaged();
    throw new HitctlError("NEWER_FORMAT", `${this.title} was made by a newer hitctl`, {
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

  writeMetadata(metadata: PinMetadata): void {
    const staged = `${this.metadataPath}.next`;
    writeFileSync(staged, JSON.stringify(metadata), { mode: 0o600 });
    renameSync(staged, this.metadataPath);
  }

  /** Fails with IN_USE if the object's pins are missing here only because they are in another mount namespace. */
  checkGone(): void {
    const home = this.directory.exists() ? undefined : this.parseMetadata()?.home;
    if (!home || !livesElsewhere(home)) return;
    const message = `${this.kind} '${this.object.name}' is pinned in another mount namespace, and still counts`;
    throw new HitctlError("IN_USE", message, {
      hint: `run the command in ${home.mountNamespace}: lsns -t mnt shows its processes, and nsenter -m enters it`,
    });
  }

  /** Unpins some of the object's programs. Those behind a dispatcher stop once that has been swept. */
  async unpin(directory: PinDirectory): Promise<void> {
    await directory.remove();
    await sweepDispatchers(this.context);
  }

  async remove(): Promise<void> {
    await this.unpin(this.directory);
    rmSync(this.namesPath, { force: true, recursive: true });
    for (const ending of ["", ".next", ".bank-0", ".bank-1"]) rmSync(this.ledgerPath + ending, { force: true });
    for (const path of [this.metadataPath, `${this.metadataPath}.next`]) rmSync(path, { force: true });
  }
}

/** The steps that the store of counters and the store of notifiers share. */
export abstract class PinnedStore<T extends Named & { enabled: boolean }> {
  protected abstract readonly kind: Kind;
  private readonly pins: Pins;

  constructor(protected readonly context: BackendContext) {
    this.pins = new Pins(context);
  }

  private stored(object: Named): StoredPins {
    return new StoredPins(this.context, this.kind, object);
  }

  protected use<R>(object: T, action: (stored: StoredPins, cleanup: Cleanup) => R | Promise<R>): Promise<R> {
    return explained(() => withCleanup((cleanup) => action(this.stored(object), cleanup)));
  }

  /** Pins what every object has, and runs `fill`. The object is removed again if that fails. */
  protected make(
    object: T,
    widths: number[],
    fill: (stored: StoredPins, cleanup: Cleanup) => Promise<void>,
  ): Promise<string[]> {
    return this.use(object, async (stored, cleanup) => {
      const notices = this.pins.mount();
      const control = ControlMap.create(cleanup);
      control.set("enabled", object.enabled);
      stored.writeMetadata(newMetadata(widths, control));
      stored.directory.pin("status", control.map);
      await fill(stored, cleanup);
      return notices;
    }).catch(async (error: unknown) => {
      await this.remove(object);
      throw error;
    });
  }

  /** Of the rule whose pins are in `directory`. The first release pinned the marks of few rules. */
  protected membersIn(object: T, directory: (stored: StoredPins) => PinDirectory): Promise<number[]> {
    return this.use(object, async (stored, cleanup) => {
      const marks = directory(stored).openMap("marks", cleanup);
      return marks ? (await import("../attach/marks.ts")).markedProcesses(marks) : [];
    });
  }

  abstract setEnabled(object: T): Promise<void>;

  checkGone(object: T): void {
    this.stored(object).checkGone();
  }

  remove(object: Named): Promise<void> {
    return explained(async () => {
      await this.stored(object).remove();
      this.pins.unmountIfUnused();
    });
  }

  /** Brings an object whose change was interrupted into line with its record. */
  protected repair(object: T): Promise<void> {
    return this.setEnabled(object);
  }

  reconcile(wanted: T[]): Promise<void> {
    return explained(async () => {
      const metadataName = new RegExp(`^${this.kind}-(.+)\\.json`);
      const files = readdirSync(this.context.ownDirectory());
      const withMetadata = files.flatMap((name) => metadataName.exec(name)?.[1] ?? []);
      for (const id of new Set([...this.pins.directoryOf(`${this.kind}s`).names(), ...withMetadata])) {
        if (!wanted.some((object) => object.id === id)) await this.stored({ id, name: id }).remove();
      }
      await sweepDispatchers(this.context);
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
