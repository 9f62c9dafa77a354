/** Puts the probes into each file as a command maps it, while the thread that has done so is still stopped. */
import { MAP_ANONYMOUS, PROT_WRITE } from "../../../abi/linux.ts";
import { SYSCALL } from "../../../abi/x86-patches.ts";
import { HitctlError } from "../../../common/errors.ts";
import type { CodeRange } from "../../../symbols/code/call-frames.ts";
import { withElf } from "../../../symbols/elf.ts";
import { notPlaced } from "../../../symbols/probed-code.ts";
import { injector } from "../../../sys/child/errand.ts";
import { throwIfGone } from "../../../sys/child/registers.ts";
import { mappingsOf } from "../../../sys/proc.ts";
import type { Call } from "../call.ts";
import { codeIn, fileOf, type MappedCode } from "../patch/mapped-code.ts";
import type { SideEffects } from "../side-effects.ts";
import type { Tracee } from "../tracee.ts";
import { FileProbes, type ProbeSettings } from "./file-probes.ts";
import type { PlacedProbes } from "./placed.ts";

const EVERYWHERE = { start: 0, end: Infinity };

export class ProbeLoader {
  /** By the key of each file that the command has run. Undefined for one without probes. */
  private readonly known = new Map<string, FileProbes | undefined>();

  constructor(private readonly settings: ProbeSettings & { sideEffects: SideEffects }) {}

  get files(): FileProbes[] {
    return [...this.known.values()].filter((file) => file !== undefined);
  }

  /** The kernel has mapped the program and its loader. */
  afterExec(tracee: Tracee, placed: PlacedProbes): void {
    this.survey(tracee, placed, EVERYWHERE, undefined);
    placed.raiseSemaphores(tracee.tid, EVERYWHERE);
  }

  afterCall(tracee: Tracee, placed: PlacedProbes, call: Call): void {
    const { name, abi } = call.syscall;
    const [maps, ret] = [name.startsWith("mmap"), call.ret ?? -1n];
    if (!(maps || name.endsWith("mprotect")) || ret < 0n || (maps && call.register(3) & BigInt(MAP_ANONYMOUS))) return;
    const start = Number(maps ? BigInt.asUintN(abi === "compat" ? 32 : 64, ret) : call.register(0));
    const range = { start, end: start + Number(call.register(1)) };
    if (call.hasMappedCode && maps) placed.forget(range);
    if (call.hasMappedCode) this.survey(tracee, placed, range, call);
    if (maps && call.register(2) & BigInt(PROT_WRITE)) placed.raiseSemaphores(tracee.tid, range);
  }

  /** Before a process ends or execs. A command that has its pages of code read anew, by madvise, loses the probes in them. */
  checkKept(tid: number, placed: PlacedProbes): void {
    for (const path of placed.lostIn(tid))
      this.settings.found.doubt(notPlaced(path, "the command has dropped or changed a page of code that had them"));
  }

  private survey({ tid, memory }: Tracee, placed: PlacedProbes, range: CodeRange, call: Call | undefined): void {
    const { found, sideEffects } = this.settings;
    let mappings = mappingsOf(tid, "utf8");
    if (mappings.length === 0 || memory.isClosed) {
      throwIfGone(tid);
      return sideEffects.notDumpable(tid);
    }
    const inject = memory.isSandboxed ? undefined : injector(tid, call && call.entry.returnAddress - SYSCALL.length);
    for (const code of codeIn(tid, mappings, range)) {
      const file = this.probesIn(code, call?.register(4));
      const lapse = file && placed.place(code, file, mappings, inject);
      if (file && !call) mappings = mappingsOf(tid, "utf8");
      if (!lapse) continue;
      throwIfGone(tid);
      found.doubt(notPlaced(code.path, lapse));
    }
  }

  private probesIn(code: MappedCode, fd: bigint | undefined): FileProbes | undefined {
    const { settings, known } = this;
    const file = fileOf(code, fd);
    const key = file?.key ?? `${code.device} ${code.inode}`;
    if (known.has(key)) return known.get(key);
    known.set(key, undefined);
    const matches = settings.found.matchesIn(code, file);
    try {
      if (file && matches.length > 0)
        known.set(
          key,
          withElf(file.path, (elf) => new FileProbes(elf, matches, settings)),
        );
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      settings.found.doubt(notPlaced(code.path, error.message));
    }
    return known.get(key);
  }
}
