/** The paths, addresses and command lines of a call, read while its thread is stopped. */
import { MAX_STRING_BYTES } from "../../common/text.ts";
import { integerType } from "../../query/event.ts";
import { evaluateInteger, type Hit } from "../../query/expression/evaluate.ts";
import type { IntegerTerm, LookupTerm, Memory, ProcessTerm } from "../../query/expression/typed.ts";
import { MAX_ADDRESS_BYTES, socketAddressText } from "../../query/socket-address.ts";
import type { SyscallField } from "../../query/syscall-events.ts";
import { cgroupPlaceOf } from "../../sys/kernel/cgroups.ts";
import { readProc } from "../../sys/proc.ts";
import { pathAt, pathOf, peerOf } from "./descriptors.ts";

interface StoppedCall extends Required<Hit<SyscallField>> {
  tid: number;
  ret: bigint | null;
  bytesAt(memory: Memory, address: bigint, size: number): Buffer;
}

export type Lookup = Pick<LookupTerm<SyscallField>, "what" | "mayBeCwd" | "addressLength">;

/** A call such as accept gives back an address and its length, unless it fails. */
function addressLength(call: StoppedCall, length: IntegerTerm<SyscallField>): bigint | null {
  const value = evaluateInteger(length, call);
  if (value === null || length.type.display !== "address") return value && BigInt.asIntN(32, value);
  return (call.ret ?? 0n) < 0n ? null : call.integerAt("user", value, integerType(32, true));
}

function addressAt(call: StoppedCall, pointer: bigint, term: Lookup): Buffer | null {
  const length = term.addressLength && addressLength(call, term.addressLength);
  if (length === null || (length ?? 0n) < 0n) return null;
  const bytes = call.bytesAt("user", BigInt.asUintN(64, pointer), MAX_ADDRESS_BYTES);
  return socketAddressText(bytes, length === undefined ? undefined : Number(length));
}

export function lookUp(call: StoppedCall, term: Lookup, operand: bigint): Buffer | null {
  const { tid } = call;
  switch (term.what) {
    case "path":
      return pathOf(tid, operand, term.mayBeCwd === true);
    case "peer":
      return peerOf(Number(call.context("pid")), tid, operand);
    case "sockaddr":
      return addressAt(call, operand, term);
    case "cgroup-path": {
      const path = cgroupPlaceOf(tid)?.path;
      return path === undefined ? null : Buffer.from(path, "latin1");
    }
  }
}

/** From arguments that each end in a NUL. A program that sets its title pads it with more. */
const joined = (text: string): Buffer => Buffer.from(text.replace(/\0+$/, "").replaceAll("\0", " "), "latin1");

function askedArguments(call: StoppedCall, vector: SyscallField): Buffer | null {
  const pointer = integerType(vector.type.kind === "integer" && vector.type.bits === 32 ? 32 : 64, false);
  let [text, next] = ["", call.integerField(vector)];
  for (; next && text.length <= MAX_STRING_BYTES + 1; next += BigInt(pointer.bits / 8)) {
    const address = call.integerAt("user", next, pointer);
    if (address === 0n) return joined(text);
    const argument = address && call.stringAt("user", address);
    if (!argument) return null;
    text += `${argument.toString("latin1")}\0`;
  }
  return Buffer.from(text.replaceAll("\0", " "), "latin1");
}

export function processText(call: StoppedCall, { what, asked }: ProcessTerm<SyscallField>): Buffer | null {
  if (what === "cmdline") {
    if (asked) return askedArguments(call, asked.vector);
    const text = readProc(`${call.tid}/cmdline`);
    return text ? joined(text) : null;
  }
  if (!asked) return pathAt(call.tid, "exe");
  const path = call.stringField(asked.filename);
  // An empty path stands for the file of execveat's descriptor.
  const fd = path?.length === 0 && asked.directory ? call.integerField(asked.directory) : null;
  return fd === null ? path : pathOf(call.tid, fd, true);
}
