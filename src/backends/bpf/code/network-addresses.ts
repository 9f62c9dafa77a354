/** Code that makes text of the bytes of an address in a kernel struct or in a tracepoint's record. */
import {
  call,
  jump,
  jumpIf,
  Label,
  mov,
  store,
  type Instruction,
  type Listing,
} from "../../../abi/bpf-instructions.ts";
import type { NetworkFormat } from "../../../query/event.ts";
import type { StringTerm } from "../../../query/expression/typed.ts";
import { Tag, widthOf } from "../maps/rows.ts";
import type { Field } from "../probes/hook.ts";
import { CONTEXT, pointTo, SCRATCH, type Environment } from "./frame.ts";
import { inArea, type StringBuffer, type StringReading } from "./string-buffer.ts";
import { AREA, Area, beginDraft, endAtCursor, stringRoutine } from "./values/builder.ts";
import { writeIpv4, writeIpv6 } from "./values/ip-address.ts";
import { socketAddress } from "./values/sockets.ts";

const sizes: Record<NetworkFormat, number> = { ipv4: 4, ipv6: 16, sockaddr: 28 };

/** For the r3 bytes at r2. */
function routineFor(format: NetworkFormat, environment: Environment): Instruction {
  if (format === "sockaddr") return socketAddress("kernel", environment);
  return stringRoutine(format, (unreadable) => [
    [mov("r3", "r2"), mov("r2", sizes[format]), pointTo("r1", AREA, Area.address)],
    [call("probe_read_kernel"), jumpIf("r0", "!=", 0, unreadable), beginDraft],
    format === "ipv4" ? writeIpv4(Area.address) : writeIpv6(Area.address, environment),
    endAtCursor(),
  ]);
}

/** Undefined for any other string, and for the text that a start has kept of an address. */
export function readNetworkAddress(
  term: StringTerm<Field>,
  { environment, integer }: StringReading,
): [StringBuffer, Listing] | undefined {
  const { format } = term.type;
  const source = term.op === "field" ? term.field.source : undefined;
  const [unreadable, done] = [new Label(), new Label()];
  const inRecord = typeof source === "object" && source.in === "inline-string" && pointTo("r0", CONTEXT, source.offset);
  if (!format || (term.op !== "string-at" && !inRecord)) return undefined;
  const [buffer, code] = inArea(environment, ({ offset, tag }) => [
    term.op === "string-at" ? integer(term.address, unreadable) : inRecord,
    [mov("r2", "r0"), mov("r3", sizes[format]), pointTo("r1", SCRATCH, offset), routineFor(format, environment)],
    [jump(done), unreadable, store(1, SCRATCH, tag, Tag.UNREADABLE), done],
  ]);
  return [{ ...buffer, width: widthOf(term) }, code];
}
