/**
 * One program on a hook, with the packs of members behind it. A member never changes its
 * pack, and a pack's program is replaced in one step, so that a change loses and doubles no hit of another member.
 *
 * A pack is a directory of symbolic links to its members. A link is made before the program has its member, and removed
 * once the program is without it: so a link that leads nowhere marks a pack that must be loaded anew.
 */
import { existsSync, mkdirSync, readlinkSync, symlinkSync, unlinkSync } from "node:fs";
import { relative, resolve } from "node:path";
import { Cleanup, closingAfter } from "../../../common/cleanup.ts";
import { linkDirectly, programSkips } from "../../../sys/kernel/bpf-links.ts";
import { BpfMap, BpfObject, u32Bytes, VerifierError } from "../../../sys/kernel/bpf.ts";
import { MemoryMap } from "../../../sys/memory-map.ts";
import { typedProgramKind } from "../attach/links.ts";
import { loadGenerated, type ProgramGenerator } from "../attach/load.ts";
import { SELECTORS } from "../code/syscall-frame.ts";
import type { Kernel, TypedTracepoint } from "../kernel.ts";
import { PinDirectory } from "../named/pins.ts";
import { headCode, MAX_PACKS, packCode, type DispatcherMaps } from "./code.ts";
import { openMember, PACK_ROOM } from "./member.ts";

const TABLE_BYTES = SELECTORS * Uint32Array.BYTES_PER_ELEMENT;

/** A member's symbolic link, which is named TURN-WEIGHT. */
interface Entry {
  path: string;
  turn: number;
  weight: number;
}

const homeOf = ({ path }: Entry): PinDirectory => new PinDirectory(resolve(path, "..", readlinkSync(path)));
const isLive = ({ path }: Entry): boolean => existsSync(path);

export class Dispatcher {
  constructor(
    readonly directory: PinDirectory,
    readonly hook: TypedTracepoint,
    /** Of the dispatchers of one hook, that with the lowest number runs first. */
    readonly number: number,
    private readonly kernel: () => Kernel,
  ) {}

  private packDirectory(pack: number): PinDirectory {
    return this.directory.child(`pack-${pack}`);
  }

  private entries(pack: number): Entry[] {
    const directory = this.packDirectory(pack);
    const entries = directory.names().map((name) => {
      const [turn = 0, weight = 0] = name.split("-").map(Number);
      return { path: directory.child(name).path, turn, weight };
    });
    return entries.sort((a, b) => a.turn - b.turn);
  }

  /** A pack that has lost its members stays, to pass calls on. */
  private get packs(): number[] {
    return [
      ...this.directory
        .names()
        .filter((name) => name.startsWith("pack-"))
        .keys(),
    ];
  }

  /** The first pack from `first` on that can take this weight. */
  packWithRoom(weight: number, first: number): number | undefined {
    for (let pack = first; pack < MAX_PACKS; pack++) {
      if (this.entries(pack).reduce((sum, entry) => sum + entry.weight, weight) <= PACK_ROOM) return pack;
    }
    return undefined;
  }

  packOf(home: PinDirectory): number | undefined {
    return this.packs.find((pack) => this.entries(pack).some((entry) => homeOf(entry).path === resolve(home.path)));
  }

  private openMaps(cleanup: Cleanup): DispatcherMaps {
    const table = { type: "ARRAY", name: "calls", valueSize: TABLE_BYTES, entries: 1, mmapable: true } as const;
    const packs = { type: "PROG_ARRAY", name: "packs", valueSize: 4, entries: MAX_PACKS } as const;
    return {
      table: this.directory.openOrPin("table", () => BpfMap.create(table), cleanup),
      packs: this.directory.openOrPin("packs", () => BpfMap.create(packs), cleanup),
    };
  }

  private load(generator: ProgramGenerator, cleanup: Cleanup): BpfObject {
    const kernel = this.kernel();
    return cleanup.own(loadGenerated(generator, typedProgramKind(this.hook, kernel), kernel));
  }

  /** Gives the pack a program of the members that it has now. */
  reload(pack: number): void {
    const entries = this.entries(pack);
    closingAfter(new Cleanup(), (cleanup) => {
      const maps = this.openMaps(cleanup);
      const members = entries.flatMap((entry) => openMember(homeOf(entry), cleanup) ?? []);
      const generate: ProgramGenerator["generate"] = (code) => packCode(this.hook, maps, pack, members, code);
      maps.packs.update(u32Bytes(pack), u32Bytes(this.load({ name: "pack", generate }, cleanup).fd));
      const wanted = new Set(members.flatMap(({ selectors }) => selectors));
      const table = new Uint32Array(cleanup.own(new MemoryMap(maps.table.fd, TABLE_BYTES)).memory, 0, SELECTORS);
      table.forEach((packs, selector) => {
        if (((packs >>> pack) & 1) !== Number(wanted.has(selector))) table[selector] = packs ^ (1 << pack);
      });
    });
    for (const entry of entries) if (!isLive(entry)) unlinkSync(entry.path);
  }

  private openHead(cleanup: Cleanup): BpfObject {
    const { directory, hook } = this;
    if (directory.child("link-0").exists()) return cleanup.own(BpfObject.open(directory.child("head").path));
    const maps = this.openMaps(cleanup);
    const head = this.load({ name: "dispatch", generate: (code) => headCode(hook, maps, code) }, cleanup);
    directory.pin("link-0", cleanup.own(linkDirectly(directory.pin("head", head))));
    return head;
  }

  /** Makes the member at `home` the pack's last. If the kernel refuses the program, nothing has changed. */
  add(home: PinDirectory, pack: number, weight: number): void {
    const directory = this.packDirectory(pack);
    const { path } = directory.child(`${(this.entries(pack).at(-1)?.turn ?? 0) + 1}-${weight}`);
    mkdirSync(directory.path, { recursive: true, mode: 0o700 });
    symlinkSync(relative(directory.path, home.path), path);
    try {
      this.reload(pack);
    } catch (error) {
      if (error instanceof VerifierError) unlinkSync(path);
      throw error;
    }
    closingAfter(new Cleanup(), (cleanup) => {
      const head = this.openHead(cleanup);
      home.keepShared(head, programSkips(head));
    });
  }

  /** Drops the members whose pins are gone, and detaches if that leaves none. */
  async sweep(): Promise<void> {
    const packs = this.packs.map((pack) => this.entries(pack).map(isLive));
    if (!packs.flat().includes(true)) return this.directory.remove();
    packs.forEach((live, pack) => live.includes(false) && this.reload(pack));
  }
}
