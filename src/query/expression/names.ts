import { integerType, type EventField, type EventInfo, type IntegerType } from "../event.ts";
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { stackKinds } from "../stack.ts";
import { askedBy } from "./call-facts.ts";
import { expressionError, type Node } from "./syntax.ts";
import { constantNamed, constantNames, errnoNaming } from "../naming/linux.ts";
import { constant, contextTypes, isInteger, processTexts, type ContextName, type Term } from "./typed.ts";

const errnoType: IntegerType = { ...integerType(32, false), display: "errno", naming: () => errnoNaming };
const lttngSpellings = new Map([
  ["procname", "comm"],
  ["cpu_id", "cpu"],
]);

export { constant };

/** As a bare name, each of these is a context only on an event that has no field of that name. */
const yieldingContexts: readonly string[] = ["time", ...processTexts, ...stackKinds];

/** The context that `name` stands for on every event, in any of its spellings. */
export function contextNamed(name: string): ContextName | undefined {
  if (yieldingContexts.includes(name)) return undefined;
  const bare = name.replace(/^\$ctx\./, "");
  const canonical = lttngSpellings.get(bare) ?? bare;
  return Object.hasOwn(contextTypes, canonical) ? (canonical as ContextName) : undefined;
}

export function fieldNamed<Field extends EventField>(name: string, event: EventInfo<Field>): Field | undefined {
  if (name === "ret" && event.ret) return event.ret;
  const position = /^arg(\d{1,2})$/.exec(name)?.[1];
  if (position !== undefined) return event.args[Number(position)];
  const own = name.replace(/^args\./, "");
  return event.fields.find((field) => field.name === own);
}

const returnOfKind: Record<string, string> = {
  syscall: "syscall-exit",
  uprobe: "uretprobe",
  kprobe: "kretprobe",
  function: "kretprobe",
};

/** For a name that only a hit with a start has. */
function pairingHint(name: string, event: EventInfo): string | undefined {
  if (name.startsWith("start.")) return "name the start's probe with --since PROBE";
  if (name !== "duration" && name !== "$ctx.duration") return undefined;
  const [kind = ""] = event.name.split(":", 1);
  const atReturn = returnOfKind[kind] && `write ${returnOfKind[kind]}${event.name.slice(kind.length)}, or `;
  return `a duration is known at an end: ${atReturn ?? ""}name the start's probe with --since PROBE`;
}

function missingField(source: string, node: Node & { name: string }, event: EventInfo): Error {
  const own = event.fields
    .filter(({ name }) => !name.startsWith("$"))
    .map(({ name }) => (contextNamed(name) || name === "event" ? `args.${name}` : name));
  const positions = event.args.length > 1 ? [`arg0 to arg${event.args.length - 1}`] : event.args.map(() => "arg0");
  const results = event.ret ? ["ret", "errno"] : [];
  const contexts = [...Object.keys(contextTypes), ...processTexts, ...stackKinds];
  const fields = [...new Set([...own, ...positions, ...results])];
  const pairing = pairingHint(node.name, event);
  if (pairing) return expressionError(source, node, `${event.name} has no ${node.name}`, pairing);
  const [, pointer = "", member] = /^(.+?)\.(.+)/.exec(node.name.replace(/^args\./, "")) ?? [];
  const pointerType = fieldNamed(pointer, event)?.type;
  if (pointerType?.kind === "integer" && pointerType.pointee)
    return expressionError(source, node, `${pointer} is a pointer`, `write ${pointer}->${member}`);
  const onReturnOnly = node.name === "ret" || node.name === "errno";
  const advice = onReturnOnly
    ? "only probes on a return, such as syscall-exit:, have it; "
    : didYouMean(
        nearNames(node.name.replace(/^(args|\$ctx)\./, ""), [
          ...own,
          ...results,
          ...contexts,
          "event",
          ...(/^[A-Z]/.test(node.name) ? constantNames() : []),
        ]),
      );
  const hint =
    `${advice}${fields.length > 0 ? `its fields are ${fields.join(", ")}` : "it has no fields"}; ` +
    `every event has event, ${contexts.join(", ")}` +
    (/^(?:fd|path|filename|pathname)$/.test(node.name) ? "; $ctx.path is the file of any system call" : "");
  return expressionError(source, node, `${event.name} has no field '${node.name}'`, hint);
}

export function resolveName<Field extends EventField>(
  source: string,
  node: Node & { name: string },
  event: EventInfo<Field>,
): Term<Field> {
  const { name } = node;
  if (name === "event") return { op: "text", value: event.name, type: { kind: "string" } };
  const context = contextNamed(name);
  if (context === "comm") return { op: "comm", type: { kind: "string" } };
  if (context) return { op: "context", name: context, type: contextTypes[context] };
  const what = processTexts.find((text) => name === `$ctx.${text}`);
  if (what) return { op: "process", what, asked: askedBy(event), type: { kind: "string" } };
  const stack = stackKinds.find((kind) => name === `$ctx.${kind}`);
  if (stack) return { op: "stack", what: stack, type: { kind: "string" } };

  if (name === "errno" && event.ret) {
    const operand = resolveName(source, { ...node, name: "ret" }, event);
    if (isInteger(operand)) return { op: "errno", operand, type: errnoType };
  }
  const field = fieldNamed(name, event);
  if (field) {
    const { type } = field;
    if (type.kind === "integer") return { op: "field", field, type };
    if (type.kind === "string") return { op: "field", field, type };
    const message = `${name} of ${event.name} is ${type.description}, not an integer or a string`;
    throw expressionError(source, node, message, `hitctl list '${event.name}' shows each field's type`);
  }
  if (yieldingContexts.includes(name)) return resolveName(source, { ...node, name: `$ctx.${name}` }, event);
  const value = constantNamed(name);
  if (value !== undefined) return constant(value);
  throw missingField(source, node, event);
}
