/** One count from two back ends: the one that was chosen, and one that joins it. */
import { registry } from "../../backends/registry.ts";
import { Cleanup } from "../../common/cleanup.ts";
import { HitctlError } from "../../common/errors.ts";
import type { BackendName, Companion, CountRequest, Intrusion, Measurement } from "../../counting/backend.ts";
import { distinctCaveats } from "../../counting/caveats.ts";
import { placeId } from "../../counting/cells.ts";
import type { Reading, Row, RowSink } from "../../counting/counter.ts";
import type { Observation } from "../../counting/look.ts";
import { localBackend } from "../../objects/backends.ts";
import { required, type Mix } from "../../objects/choice.ts";
import { isUserProbe } from "../../query/probe.ts";
import type { StartOptions, Workload } from "../../workload/workload.ts";

const rowId = (row: Row): string => `${row.cpu} ${placeId(row)}`;

/** Takes the main reading's rows, and adds to each the joined row of the same key, as under `--by cpu`. */
class Merger implements RowSink {
  private readonly rows: Row[] = [];
  private readonly unmerged: Map<string, Row>;

  constructor(
    private readonly joined: Reading,
    private readonly sink: RowSink | undefined,
  ) {
    this.unmerged = new Map(joined.rows.map((row) => [rowId(row), row]));
  }

  push(row: Row): void {
    const id = rowId(row);
    const twin = this.unmerged.get(id);
    this.unmerged.delete(id);
    (this.sink ?? this.rows).push(twin ? sumOf(row, twin) : row);
  }

  finish(main: Reading, disturbances: Reading["caveats"]): Reading {
    const { joined } = this;
    for (const row of main.rows) this.push(row);
    return {
      ...main,
      rows: [...this.rows, ...this.unmerged.values()],
      dropped: main.dropped + joined.dropped,
      unreadable: main.unreadable + joined.unreadable,
      caveats: distinctCaveats([...main.caveats, ...joined.caveats, ...disturbances]),
    };
  }
}

const sumOf = (row: Row, twin: Row): Row => ({
  ...row,
  value: row.value + twin.value,
  overflow: row.overflow || twin.overflow,
  underflow: row.underflow || twin.underflow,
});

function withOnFork(workload: Workload, onFork: StartOptions["onFork"]): Workload {
  const { waitTree, mayPatch, uid } = workload;
  return {
    waitTree,
    mayPatch,
    uid,
    start: (options) => workload.start({ ...options, onFork }),
    startStopped: (options) => workload.startStopped({ ...options, onFork }),
    startBeforeExec: (options) => workload.startBeforeExec({ ...options, onFork }),
  };
}

/** The expressions hold for every probe, which the joining back end's own error does not say. */
function explained(error: unknown, { joined }: Mix): unknown {
  if (!(error instanceof HitctlError) || !["BAD_EXPRESSION", "UNSUPPORTED"].includes(error.code)) return error;
  const hint = `--by, --filter and --sum apply to every probe, so use only event and cpu in them, or count ${joined.probes[0]?.text} in a command of its own`;
  return new HitctlError(error.code, error.message, { hint, excerpt: error.excerpt, cause: error });
}

export class MixedCount {
  private constructor(
    private readonly request: CountRequest,
    private readonly mix: Mix,
    private readonly companion: Companion,
  ) {}

  /** Refuses what the joining back end cannot count, before any other is tried. */
  static async prepare(request: CountRequest, mix: Mix): Promise<MixedCount> {
    const { joiner, joined } = mix;
    if (joined.stats ?? joined.since) {
      const [flag, probe] = [joined.stats ? "--stats" : "--since", joined.probes[0]?.text];
      throw new HitctlError("UNSUPPORTED", `${flag} needs each hit, and ${probe} gives only their number`, {
        hint: `count ${probe} in a command of its own`,
      });
    }
    const join = required((await localBackend(joiner)).join, joiner, "run");
    const companion = await join({ ...request, query: joined }).catch((error: unknown) => {
      throw explained(error, mix);
    });
    return new MixedCount(request, mix, companion);
  }

  /** The joining back end follows the command's own process, so it counts none of the helpers that `open` may start. */
  async measure(
    backend: BackendName,
    workload: Workload,
    open: (workload: Workload) => Promise<Measurement>,
  ): Promise<Measurement> {
    const cleanup = new Cleanup();
    let joined: Pick<Measurement, "read"> | undefined;
    const followed = withOnFork(workload, (pid) => (joined = cleanup.own(this.companion.follow(pid))));
    const main = await open(followed).catch((error: unknown) => {
      cleanup.close();
      throw error;
    });
    const disturbances = this.companion.caveatsUnder(this.intrusionOf(backend, workload));
    return {
      run: () => main.run(),
      read(request, sink) {
        if (!joined) throw new Error("the command has not been started");
        const merger = new Merger(joined.read(request), sink);
        return merger.finish(main.read(request, merger), disturbances);
      },
      close: () => (cleanup.close(), main.close()),
    };
  }

  /** Takes `main` over, which has begun. The joining back end is the quicker to start, so the two cover nearly one span. */
  async observe(backend: BackendName, main: Observation): Promise<Observation> {
    const { joiner, joined: query } = this.mix;
    const observe = required((await localBackend(joiner)).observe, joiner, "observe");
    const joined = await observe({ ...this.request, query }).catch(async (error: unknown) => {
      await main.close();
      throw error;
    });
    const disturbances = this.companion.caveatsUnder(this.intrusionOf(backend));
    return {
      members: main.members,
      stop: () => joined.stop().then(() => main.stop()),
      async read(request, sink) {
        const merger = new Merger(await joined.read(request), sink);
        return merger.finish(await main.read(request, merger), disturbances);
      },
      close: () => joined.close().finally(() => main.close()),
    };
  }

  /** Any back end puts user probes into the command's memory, and stops it to do so. Running processes are never stopped. */
  private intrusionOf(backend: BackendName, workload?: Workload): Intrusion {
    const { stopsCommand = false, touchesMemory } = registry[backend];
    const hasUserProbes = this.mix.main.probes.some(isUserProbe);
    const patchesCalls = touchesMemory === "to patch calls" && workload?.waitTree === true && workload.mayPatch;
    return {
      backend,
      stops: workload !== undefined && (stopsCommand || hasUserProbes),
      touchesMemory: hasUserProbes || touchesMemory === "always" || patchesCalls,
    };
  }
}
