import type { Caveat } from "../../../../counting/caveats.ts";
import { cellCount, cellIndex, expandKeyTemplate } from "../../../../counting/cells.ts";
import type { Counter, Dimension, ReadRequest, Reading, Rule, Selection } from "../../../../counting/counter.ts";
import { HitctlError } from "../../../../common/errors.ts";
import { parseExpression } from "../../../../query/expression/parse.ts";
import { Cells, placeId, type CellOptions, type Place } from "./cells.ts";
import { eventInfo } from "../tracepoints/tracepoint.ts";
import { UstObject, type Route } from "./ust-object.ts";

const onlyCounts = (message: string, hint: string): HitctlError =>
  new HitctlError("UNSUPPORTED", `an LTTng-UST counter ${message}`, { hint });

const useNotifier = "a notifier can capture fields: hitctl notifier add --capture";

/** Undefined for an index that is out of range with nowhere to go. */
function constantIndex(dimensions: readonly Dimension[], sources: readonly string[]): number[] | undefined {
  const index = dimensions.map(({ size, underflow, overflow }, i) => {
    const { root } = parseExpression(sources[i] ?? "0");
    if (root.kind !== "integer")
      throw onlyCounts("takes constant indexes only", "attach a rule with a --filter for each index");
    if (root.value < 0n) return underflow;
    return root.value >= size ? overflow : Number(root.value);
  });
  return index.every((at) => at !== undefined) ? index : undefined;
}

/** The cell for a tracepoint, or for those of unknown name. Undefined if its hits are dropped. */
type Placer = (name: string | undefined) => Place | undefined;

function placerOf({ shape }: CellOptions, { index = [], keyTemplate, sum }: Rule): Placer {
  if (sum !== undefined) throw onlyCounts("adds 1 for a hit, and has no --sum", useNotifier);
  if (shape.kind === "indexed") {
    const fixed = constantIndex(shape.dimensions, index);
    return () => fixed && { index: fixed };
  }
  if (keyTemplate === undefined) return (name) => ({ key: { event: name === undefined ? null : `ust:${name}` } });
  const isConstant = expandKeyTemplate(keyTemplate, eventInfo(":")) === keyTemplate;
  return (name) => ({
    key: { name: name === undefined && !isConstant ? null : expandKeyTemplate(keyTemplate, eventInfo(name ?? ":")) },
  });
}

const isNameless = (place: Partial<{ key: object }>): boolean => Object.values(place.key ?? {}).includes(null);

export class UstCounter extends UstObject {
  readonly cells: Cells;
  /** The names that have had hits; undefined stands for the unknown ones. */
  readonly fired = new Set<string | undefined>();
  /** Each brings the losses of a notifier up to date. */
  readonly feeders = new Set<() => void>();
  private readonly placers = new WeakMap<Route, Placer>();
  private pendingReset: (() => void)[] = [];

  constructor(
    label: string,
    private readonly options: CellOptions & Pick<Counter, "coalesceHits">,
    notice: (message: string) => void,
  ) {
    super(label, notice);
    const { shape } = options;
    if (shape.kind === "keyed" && shape.by.join() !== "event") throw onlyCounts("is keyed by event alone", useNotifier);
    this.cells = new Cells(options);
  }

  /** Throws for a rule that cannot be served. */
  routeOf(rule: Rule): Route {
    const placer = placerOf(this.options, rule);
    const route: Route = {
      mode: rule.ustMode,
      coalescingGroup: this.options.coalesceHits ? JSON.stringify([rule.keyTemplate, placer(undefined)]) : undefined,
      destination: (name) => {
        const place = placer(name);
        const onHits = (hits: bigint, cpu: number): void => {
          this.fired.add(name);
          if (!place || !this.cells.count(place, hits, cpu)) this.dropped += hits;
        };
        return { id: place ? placeId(place) : "dropped", onHits };
      },
    };
    this.placers.set(route, placer);
    return route;
  }

  read(request: ReadRequest): Reading {
    for (const feed of this.feeders) feed();
    this.memory.harvest();
    const rows = this.cells.rows(request, this.knownPlaces(request));
    const caveats = [...this.caveats(), ...this.namelessCaveats()];
    return { rows, dropped: this.dropped, unreadable: this.unreadable, caveats };
  }

  beginReset(request: ReadRequest): Reading {
    const reading = this.read(request);
    this.pendingReset = [this.cells.prepareReset(request)];
    if (request.index === undefined && request.keyGlob === undefined) {
      this.pendingReset.push(this.gaps.prepareReset(), () => {
        this.dropped -= reading.dropped;
        this.unevaluated -= reading.unreadable;
      });
    }
    return reading;
  }

  commitReset(): void {
    for (const step of this.pendingReset.splice(0)) step();
  }

  private namelessCaveats(): Caveat[] {
    if (!this.fired.has(undefined)) return [];
    const nameless = this.cells.rows({ perCpu: false, zeros: false }, []).find(isNameless);
    if (!nameless) return [];
    const message =
      `${nameless.value} hits are under the key null, because their tracepoints' names could not be learnt in time, ` +
      "as for a library that loads late; a probe that spells out such a name gives it a row";
    return [{ code: "names_unknown", message }];
  }

  private *knownPlaces({ index }: Selection): Generator<Place> {
    const { shape } = this.options;
    if (shape.kind === "keyed") {
      for (const rule of this.rules) {
        const placer = this.placers.get(rule.route);
        for (const name of this.seen) {
          const place = rule.matches(name) && placer?.(name);
          if (place) yield place;
        }
      }
    } else if (index?.length === shape.dimensions.length) {
      yield { index };
    } else {
      for (let i = 0; i < cellCount(shape.dimensions); i++) yield { index: cellIndex(shape.dimensions, i) };
    }
  }
}
