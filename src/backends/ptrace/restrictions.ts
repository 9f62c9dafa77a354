/** The calls by which a command shuts hitctl out. Each is judged at its entry, while patches can still be undone. */
import { readProc, statusBit } from "../../sys/proc.ts";
import type { Call } from "./call.ts";

const [CAP_SETGID, CAP_SETUID, CAP_SYS_PTRACE] = [6, 7, 19];
const [PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_SYSCALL_USER_DISPATCH] = [4, 22, 59];
const SECCOMP_SET_MODE_FILTER = 1;

/** By the calls' names, how many ids each is given. */
const idCalls = new Map(
  Object.entries({ set: 1, setfs: 1, setre: 2, setres: 3 }).flatMap(([verb, count]) =>
    ["uid", "gid", "uid32", "gid32"].map((kind) => [verb + kind, count]),
  ),
);

let status: string | undefined;
const has = (capability: number): boolean => statusBit((status ??= readProc("self/status")), "CapEff", capability);

/** As for root in a container with Docker's defaults. */
const losesOtherUsers = (): boolean => !has(CAP_SYS_PTRACE) && (has(CAP_SETUID) || has(CAP_SETGID));

const argumentOf = (call: Call, position: number): number => Number(BigInt.asIntN(32, call.register(position)));

export const restrictingCalls = (): string[] => ["seccomp", "prctl", ...(losesOtherUsers() ? idCalls.keys() : [])];

export function restrictsCalls(call: Call): boolean {
  const [{ name }, request] = [call.syscall, argumentOf(call, 0)];
  if (name === "seccomp") return request <= SECCOMP_SET_MODE_FILTER;
  return name === "prctl" && (request === PR_SET_SECCOMP || request === PR_SET_SYSCALL_USER_DISPATCH);
}

/** A process that takes another id stops being dumpable, as if it had asked for that. */
export function closesMemory(call: Call): boolean {
  const { name } = call.syscall;
  if (name === "prctl")
    return argumentOf(call, 0) === PR_SET_DUMPABLE && call.register(1) === 0n && !has(CAP_SYS_PTRACE);
  if (!idCalls.has(name) || !losesOtherUsers()) return false;
  const own = name.includes("uid") ? process.geteuid?.() : process.getegid?.();
  return Array.from({ length: idCalls.get(name) ?? 0 }, (_, i) => argumentOf(call, i)).some(
    (id) => id !== -1 && id !== own,
  );
}
