/** Matches hitctl's system calls with the tracer's by number, as their names differ: `fstat` is its `newfstat`. */
import type { EventField } from "../../../../query/event.ts";
import type { Source } from "../../bytecode/field-resolver.ts";
import { syscallEvents, type SyscallEvent } from "../../../../query/syscall-events.ts";
import type { Declarations } from "./declarations.ts";
import { isReturnValue, UNLISTED_NUMBER } from "./terms.ts";
import { unsupported } from "../tracer/refusal.ts";
import { UNLISTED, type Target } from "../tracer/target.ts";
import { payloadSource, type TracerEvent } from "./tracer-event.ts";
import type { ListedSyscall } from "../tracer/tracer.ts";

type Abi = SyscallEvent["abi"];

const isExit = (event: SyscallEvent): boolean => event.provider === "syscall-exit";
const RETURN_VALUE: Source = { root: "payload", name: "ret", lowBitsOnly: true };

/** No kernel since 3.1 has these, so their numbers are left to the 32-bit calls that share them. */
const neverImplemented = new Set(["nfsservctl", "getpmsg", "tuxcall", "security"]);

/** A return from a signal handler erases its own number, and the tracer drops an exit that has none. */
export const isUnseen = (event: SyscallEvent): boolean => isExit(event) && /^(rt_)?sigreturn$/.test(event.shortName);

export class SyscallTable {
  private readonly names = { native: new Map<number, string>(), compat: new Map<number, string>() };
  private readonly listed = { native: new Set<string>(), compat: new Set<string>() };
  /** hitctl's name for each native call, by the tracer's. */
  private nativeCalls: Map<string | undefined, string> | undefined;

  constructor(
    calls: readonly ListedSyscall[],
    private readonly declarations: Declarations,
    /** The tracer loses the result of an unlisted call whose number is below that of a listed one. */
    private readonly losesResults: boolean,
  ) {
    // The 32-bit table follows the native one, and `exit` is its call number 1.
    const compatStart = (calls.find(({ name, bitness }) => name === "exit" && bitness === 32)?.index ?? 1) - 1;
    for (const { index, name, bitness } of calls) {
      const abi = bitness === 32 ? "compat" : "native";
      this.names[abi].set(abi === "compat" ? index - compatStart : index, name);
      this.listed[abi].add(name);
    }
  }

  private nameOf({ abi, number }: SyscallEvent): string | undefined {
    return number === undefined ? undefined : this.names[abi].get(number);
  }

  /** The name of the native call that the tracer counts this 32-bit call as, if that is another name. */
  countedAs(event: SyscallEvent): string | undefined {
    const name = this.nameOf(event);
    if (event.abi === "native" || name === undefined || !this.listed.native.has(name)) return undefined;
    this.nativeCalls ??= new Map(
      everyCall().flatMap((call) => (call.abi === "native" ? [[this.nameOf(call), call.shortName]] : [])),
    );
    const twin = this.nativeCalls.get(name);
    return twin === event.shortName ? undefined : twin;
  }

  /** "A for B" for each 32-bit call A that counts under the name B, where either name is one of `events`. */
  renamedAmong(events: readonly SyscallEvent[]): string[] {
    const names = new Set(events.map(({ shortName }) => shortName));
    return everyCall().flatMap((call) => {
      const [name, countedAs] = [call.shortName, this.countedAs(call)];
      return countedAs !== undefined && (names.has(name) || names.has(countedAs)) ? [`${name} for ${countedAs}`] : [];
    });
  }

  /** A 32-bit call that shares the tracer's name with a native one is covered by that one's event, or not at all. */
  translate(events: readonly SyscallEvent[]): TracerEvent[] {
    const named: TracerEvent[] = [];
    const unlisted = new Map<string, SyscallEvent[]>();
    for (const event of events) {
      const name = this.nameOf(event);
      if (name === undefined) unlisted.set(event.name, [...(unlisted.get(event.name) ?? []), event]);
      else if (event.abi === "native" || !this.listed.native.has(name)) named.push(this.namedEvent(event, name));
    }
    return [...named, ...[...unlisted.values()].flatMap((forms) => this.unlistedEvent(forms))];
  }

  private namedEvent(info: SyscallEvent, name: string): TracerEvent {
    const target: Target = { kind: "syscall", name, exit: isExit(info) };
    const sourceIn = (abi: Abi, field: EventField): Source => {
      const event = `${abi === "compat" ? "compat_" : ""}syscall_${isExit(info) ? "exit" : "entry"}_${name}`;
      const declared = this.declarations.fieldsOf(target, event);
      // Where the tracer records every argument, position finds those that it names differently.
      const positions = info.fields.filter(({ source }) => typeof source === "number");
      const complete = !isExit(info) && abi === info.abi && declared.size === positions.length;
      const byPosition = complete ? [...declared.keys()][positions.findIndex((other) => other === field)] : undefined;
      const own = declared.has(field.name) ? field.name : (byPosition ?? field.name);
      return payloadSource(info, field, own, declared);
    };
    const sourceOf = (field: EventField): Source => {
      if (isReturnValue(field)) return RETURN_VALUE;
      const source = sourceIn(info.abi, field);
      // One filter serves both calls, so it must link to the 32-bit one too.
      const twinned = info.abi === "native" && this.listed.compat.has(name);
      const twin = twinned ? sourceIn("compat", { ...field, name: source.name }) : source;
      const { type } = field;
      const losesSign = twinned && type.kind === "integer" && type.signed && type.bits === 64;
      return {
        ...source,
        lowBitsOnly: source.lowBitsOnly || twin.lowBitsOnly,
        truncationNote: source.truncationNote ?? (losesSign ? "is never negative in a 32-bit program" : undefined),
        mayFault: type.kind === "string",
      };
    };
    return { info, target, sourceOf, compatOnly: info.abi === "compat" };
  }

  /** `forms` is one call in each ABI in which the tracer has no name for it. */
  private unlistedEvent(forms: readonly SyscallEvent[]): TracerEvent[] {
    const [info] = forms;
    if (!info) return [];
    const unnamed = everyCall().filter((event) => this.nameOf(event) === undefined);
    // The tracer gives the number but not the ABI, so a number that is unlisted in both goes to one call alone.
    const isTaken = ({ abi, number, shortName }: SyscallEvent): boolean => {
      const rival = unnamed.find((other) => other.abi !== abi && other.number === number);
      if (!rival) return false;
      return abi === "native" ? neverImplemented.has(shortName) : !neverImplemented.has(rival.shortName);
    };
    const except = info.number === undefined;
    const numbers = (except ? unnamed : forms.filter((form) => !isTaken(form))).flatMap(({ number }) => number ?? []);
    if (numbers.length === 0 && !except) return [];
    const sourceOf = (field: EventField): Source => {
      if (isReturnValue(field)) return RETURN_VALUE;
      if (field.name === "syscall_nr") return UNLISTED_NUMBER;
      throw unsupported(`this LTTng is older than ${info.name}, so it counts it but records none of its arguments`);
    };
    const target: Target = { kind: "syscall", name: UNLISTED, exit: isExit(info) };
    const compatOnly = info.abi === "compat";
    const list = [...new Set(numbers)];
    const lossy = this.losesResults && isExit(info) ? forms : [];
    const resultless = lossy.flatMap(({ abi, number }) =>
      number !== undefined && list.includes(number) && number < Math.max(...this.names[abi].keys()) ? [number] : [],
    );
    return [{ info, target, sourceOf, compatOnly, numbers: { list, except }, resultless }];
  }
}

let allCalls: SyscallEvent[] | undefined;

const everyCall = (): SyscallEvent[] => (allCalls ??= syscallEvents({ kind: "syscall", name: "*" }));
