/** `a->b.c`: reads of kernel memory, at the offsets that the kernel's own types give. */
import { didYouMean, nearNames } from "../../common/suggest.ts";
import { listOf } from "../../common/text.ts";
import { addressType, type EventField, type Member, type StructType } from "../event.ts";
import { arithmetic } from "./arithmetic.ts";
import type { Checking } from "./functions.ts";
import { expressionError, type Node, type Span } from "./syntax.ts";
import { constant, isInteger, type IntegerTerm, type Term } from "./typed.ts";

type MemberNode = Node & { kind: "member" };

const LISTED_MEMBERS = 12;

function memberOf(source: string, struct: StructType, name: string, span: Span): Member {
  const member = struct.member(name);
  if (member) return member;
  const names = struct.memberNames();
  const hint = `${didYouMean(nearNames(name, names))}its members are ${listOf(names, LISTED_MEMBERS)}`;
  throw expressionError(source, span, `${struct.name} has no member '${name}'`, hint);
}

/** The member at the end of a path with dots, and its offset from the start of `outer`. */
function follow(source: string, node: MemberNode, outer: StructType): Member {
  let member: Member = { kind: "struct", struct: outer, offset: 0 };
  let start = node.path.start;
  for (const name of node.path.text.split(".")) {
    const span = { start, end: start + name.length };
    if (member.kind !== "struct") {
      const before = source.slice(node.operand.start, start - 1);
      const isPointer = member.kind === "integer" && member.type.pointee;
      const hint = isPointer ? `write ${before}->${name}` : `write ${before} alone`;
      throw expressionError(source, span, `${before} is ${isPointer ? "a pointer" : "not a struct"}`, hint);
    }
    const inner = memberOf(source, member.struct, name, span);
    member = { ...inner, offset: member.offset + inner.offset };
    start = span.end + 1;
  }
  return member;
}

function locate<Field extends EventField>(checking: Checking<Field>, node: MemberNode): [Member, IntegerTerm<Field>] {
  const { source, event } = checking;
  const { operand } = node;
  const pointer = operand.kind === "member" ? checkMember(checking, operand, node.path.text) : checking.term(operand);
  const struct = isInteger(pointer) ? pointer.type.pointee?.() : undefined;
  if (!struct || !isInteger(pointer)) {
    const message = `${checking.quote(operand)} of ${event.name} is not known to point to a struct of the kernel`;
    const hint =
      "with --backend bpf, -> follows the pointers of kprobe:, function:, kretprobe: and tracepoint:; " +
      "in user memory, write read_u32(ADDRESS + OFFSET)";
    throw expressionError(source, operand, message, hint);
  }
  const member = follow(source, node, struct);
  return [member, member.offset === 0 ? pointer : arithmetic("+", pointer, constant(BigInt(member.offset)))];
}

/** `next` is the member that is asked of this one in turn, with `->`. */
export function checkMember<Field extends EventField>(
  checking: Checking<Field>,
  node: MemberNode,
  next?: string,
): Term<Field> {
  const [member, address] = locate(checking, node);
  const at = { memory: "kernel", address } as const;
  const quoted = checking.quote(node);
  switch (member.kind) {
    case "integer":
      return { op: "integer-at", ...at, type: member.type, stored: member.stored };
    case "string-pointer":
      return {
        op: "string-at",
        ...at,
        address: { op: "integer-at", ...at, type: addressType },
        type: { kind: "string" },
      };
    case "characters":
      return {
        op: "string-at",
        ...at,
        length: member.length ? constant(BigInt(member.length)) : undefined,
        type: { kind: "string" },
      };
    case "network-address":
      return { op: "string-at", ...at, type: { kind: "string", format: member.format } };
    case "struct": {
      const { name, format, memberNames } = member.struct;
      if (format && next === undefined) return { op: "string-at", ...at, type: { kind: "string", format } };
      const hint = next ? `write ${quoted}.${next}` : `add a dot and one of ${listOf(memberNames(), LISTED_MEMBERS)}`;
      throw expressionError(
        checking.source,
        node,
        `${quoted} is a ${name}, not ${next ? "a pointer" : "an integer or a string"}`,
        hint,
      );
    }
    case "opaque":
      throw expressionError(
        checking.source,
        node,
        `${quoted} is ${member.description}, not an integer or a string`,
        "use another member",
      );
  }
}
