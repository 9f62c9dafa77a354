/** Named objects are pinned in HITCTL_BPFFS, or else in a bpffs that is mounted in the state directory for them. */
import { existsSync, mkdirSync, readdirSync, rmdirSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { linkInfo, mapInfo } from "../../../abi/bpf.ts";
import type { BackendContext } from "../../../counting/backend.ts";
import { HitctlError, unlessErrno } from "../../../common/errors.ts";
import { BpfMap, BpfObject, objectExists, using } from "../../../sys/kernel/bpf.ts";
import type { AttachedPrograms } from "../attach/attached-programs.ts";
import type { KernelSkips } from "../attach/skips.ts";
import { hasCapability } from "../../../sys/kernel/capabilities.ts";
import type { Cleanup } from "../../../common/cleanup.ts";
import { isBpffs, mountBpffs, unmountBpffs } from "../../../sys/kernel/bpffs.ts";
import { programSkips } from "../../../sys/kernel/bpf-links.ts";
import { namespaceOf } from "../../../sys/proc.ts";

const DETACH_PATIENCE_MS = 60_000;
const DETACH_POLL_MS = 2;
const SHARED_PROGRAM = "program-after-";

/** A name for any text (64-bit FNV-1a), as bpffs takes neither dots nor long names. */
export function pinName(text: string): string {
  const step = (hash: bigint, byte: number): bigint => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n);
  return Buffer.from(text).reduce(step, 0xcbf29ce484222325n).toString(16);
}

export class PinDirectory {
  constructor(readonly path: string) {}

  get name(): string {
    return basename(this.path);
  }

  child(name: string): PinDirectory {
    return new PinDirectory(`${this.path}/${name}`);
  }

  exists(): boolean {
    return existsSync(this.path);
  }

  names(): string[] {
    return unlessErrno(["ENOENT"], () => readdirSync(this.path)) ?? [];
  }

  pin<T extends BpfObject>(name: string, object: T): T {
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
    rmSync(`${this.path}/${name}`, { force: true });
    object.pin(`${this.path}/${name}`);
    return object;
  }

  openMap(name: string, cleanup: Cleanup): BpfMap | undefined {
    return unlessErrno(["ENOENT"], () => cleanup.own(BpfMap.open(`${this.path}/${name}`)));
  }

  openOrPin(name: string, create: () => BpfMap, cleanup: Cleanup): BpfMap {
    return this.openMap(name, cleanup) ?? this.pin(name, cleanup.own(create()));
  }

  /** Programs are pinned for the sake of their skip counts. */
  keep({ programs, links }: AttachedPrograms): void {
    programs.forEach((program, i) => this.pin(`program-${i}`, program));
    links.forEach((link, i) => this.pin(`link-${i}`, link));
  }

  /** For a program that others use too, and that had been skipped so many times when this directory's began to. */
  keepShared(program: BpfObject, earlierSkips: bigint): void {
    this.pin(`${SHARED_PROGRAM}${earlierSkips}`, program);
  }

  /** Reads each pin here and below whose name matches. Another command may be removing the pins. */
  collect<T>(names: RegExp, read: (object: BpfObject, pin: PinDirectory) => T): T[] {
    const entries = unlessErrno(["ENOENT"], () => readdirSync(this.path, { withFileTypes: true })) ?? [];
    return entries.flatMap((entry) => {
      const child = this.child(entry.name);
      if (entry.isDirectory()) return child.collect(names, read);
      if (!names.test(entry.name)) return [];
      const object = unlessErrno(["ENOENT"], () => BpfObject.open(child.path));
      return using(object, (opened) => read(opened, child)) ?? [];
    });
  }

  skips(kernel: KernelSkips): bigint {
    const counts = this.collect(/^(link|program)-/, (object, { name }) => {
      if (name.startsWith("link-")) return kernel.ofLink(object);
      return programSkips(object) - BigInt(name.startsWith(SHARED_PROGRAM) ? name.slice(SHARED_PROGRAM.length) : 0);
    });
    return counts.reduce((sum, count) => sum + count, 0n);
  }

  /** Unpins everything, and waits until the kernel, which does so a little later, has let go of the links. */
  async remove(): Promise<void> {
    const links = this.collect(/^link-/, (link) => link.info(linkInfo).id);
    rmSync(this.path, { recursive: true, force: true });
    const deadline = Date.now() + DETACH_PATIENCE_MS;
    for (const id of links) while (objectExists("LINK", id) && Date.now() < deadline) await sleep(DETACH_POLL_MS);
  }
}

/** Tells pins that are gone from pins that another mount namespace still has. */
export interface PinHome {
  mountNamespace: string | undefined;
  /** The id of a map that lasts as long as the pins. */
  mapId: number;
}

export const homeOf = (map: BpfMap): PinHome => ({
  mountNamespace: namespaceOf("self", "mnt"),
  mapId: map.info(mapInfo).id,
});

export const livesElsewhere = ({ mountNamespace, mapId }: PinHome): boolean =>
  mountNamespace !== namespaceOf("self", "mnt") && objectExists("MAP", mapId) === true;

export const pinnedKinds = ["counters", "notifiers", "dispatchers"] as const;

export class Pins {
  private readonly given = process.env.HITCTL_BPFFS || undefined;

  constructor(private readonly context: BackendContext) {}

  private get mountPoint(): string {
    return this.given ?? `${this.context.ownDirectory()}/pins`;
  }

  /** State directories may share a given bpffs, and each sees only its own directory there. */
  private get root(): PinDirectory {
    return new PinDirectory(`${this.mountPoint}/hitctl${this.given ? `-${pinName(this.context.ownDirectory())}` : ""}`);
  }

  /** Holds a directory for each of that kind. An object's is named by its id. */
  directoryOf(kind: (typeof pinnedKinds)[number]): PinDirectory {
    return this.root.child(kind);
  }

  ensureAvailable(): void {
    if (this.given !== undefined && !isBpffs(this.given)) {
      throw new HitctlError("BACKEND_UNAVAILABLE", `HITCTL_BPFFS is ${this.given}, where there is no bpffs`, {
        hint: "unset it, or name a directory in a bpffs that you can write to",
      });
    }
    if (this.given === undefined && !hasCapability("SYS_ADMIN")) {
      throw new HitctlError("PERMISSION_DENIED", "named objects need a bpffs, and mounting one needs CAP_SYS_ADMIN", {
        hint: "run it with sudo, or set HITCTL_BPFFS to a directory in a bpffs that you can write to",
      });
    }
  }

  /** Mounts the bpffs if there is none yet, and returns notices for the user. */
  mount(): string[] {
    this.ensureAvailable();
    const { mountPoint } = this;
    if (isBpffs(mountPoint)) return [];
    mkdirSync(mountPoint, { recursive: true, mode: 0o700 });
    mountBpffs(mountPoint);
    const [own, first] = [namespaceOf("self", "mnt"), namespaceOf(1, "mnt")];
    if (first === undefined || own === first) return [];
    return ["this is a private mount namespace, and pins end with it; HITCTL_BPFFS can name a bpffs that lasts"];
  }

  unmountIfUnused(): void {
    const directories = pinnedKinds.map((kind) => this.directoryOf(kind));
    if (directories.some((directory) => directory.names().length > 0)) return;
    for (const { path } of [...directories, this.root]) unlessErrno(["ENOENT"], () => rmdirSync(path));
    if (this.given === undefined && isBpffs(this.mountPoint)) unmountBpffs(this.mountPoint);
  }
}
