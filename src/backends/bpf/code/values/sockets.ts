/** The routines that give a socket's address as text. */
import {
  add,
  call,
  jump,
  jumpIf,
  Label,
  load,
  mov,
  store,
  sub,
  type Instruction,
  type Listing,
  type Operand,
} from "../../../../abi/bpf-instructions.ts";
import {
  AF_INET,
  AF_INET6,
  AF_UNIX,
  namedFamilies,
  sockaddrIn,
  sockaddrIn6,
  SOCKFS_MAGIC,
  UNIX_PATH_MAX,
} from "../../../../abi/linux.ts";
import { alignUp } from "../../../../abi/layout.ts";
import type { Memory } from "../../../../query/expression/typed.ts";
import { WORD } from "../../maps/rows.ts";
import { pointTo, zero, type Environment } from "../frame.ts";
import {
  AREA,
  Area,
  beginDraft,
  endAtCursor,
  endWith,
  endWithJoined,
  endWithWord,
  endWithWordFor,
  globalRoutine,
  readAtMost,
  stringRoutine,
  writeText,
} from "./builder.ts";
import { findFile, requireStillOpen } from "./files.ts";
import { loadBigEndian, writeDecimal, writeIpv4, writeIpv6 } from "./ip-address.ts";
import { KernelMemory, type AnyMember } from "./kernel-memory.ts";

/** In place of the length of an address, where the event has none. */
export const NO_LENGTH = -1;

const FAMILY_SIZE = 2;
const AT_SIGN = 0x40;
const [TCP_ESTABLISHED, TCP_SYN_SENT, TCP_CLOSE] = [1, 2, 7];
const SS_CONNECTED = 3;

const PORT = Area.address + sockaddrIn.offsets.port;
const IPV4 = Area.address + sockaddrIn.offsets.address;
const IPV6 = Area.address + sockaddrIn6.offsets.address;

/** For the address in the area, of which only the family need be there unless it is one of IP. */
const addressText = (environment: Environment): Instruction =>
  globalRoutine("address", 0, () => {
    const [ipv4, ipv6, port] = [new Label(), new Label(), new Label()];
    return [
      [
        beginDraft,
        load(2, "r0", AREA, Area.address),
        jumpIf("r0", "==", AF_INET, ipv4),
        jumpIf("r0", "==", AF_INET6, ipv6),
      ],
      [endWithWordFor(namedFamilies), writeText("AF_"), writeDecimal(5), endAtCursor()],
      [ipv4, writeIpv4(IPV4), jump(port)],
      [ipv6, writeText("["), writeIpv6(IPV6, environment), writeText("]")],
      [port, writeText(":"), loadBigEndian(PORT), writeDecimal(5), endAtCursor()],
    ];
  });

const [POINTER, LENGTH] = ["r6", "r7"] as const;

const readInto = (memory: Memory, to: number, size: Operand, unreadable: Label): Listing => [
  [pointTo("r1", AREA, to), mov("r2", size), mov("r3", POINTER)],
  [call(`probe_read_${memory}`), jumpIf("r0", "!=", 0, unreadable)],
];

/** For the `struct sockaddr_un` at r2, of r3 bytes. An abstract name has no end but its length, and may hold NULs. */
const unixAddress = (memory: Memory): Instruction =>
  stringRoutine(`${memory} unix address`, (unreadable) => {
    const [bounded, abstract, unbounded, unnamed, read] = [
      new Label(),
      new Label(),
      new Label(),
      new Label(),
      new Label(),
    ];
    const readText = (to: number): Listing => readAtMost(memory, { to, address: POINTER, size: LENGTH }, unreadable);
    return [
      [pointTo(POINTER, "r2", FAMILY_SIZE), store(8, AREA, Area.mark, "r3"), pointTo(LENGTH, "r3", -FAMILY_SIZE)],
      [
        jumpIf(LENGTH, "<=", UNIX_PATH_MAX, bounded),
        mov(LENGTH, UNIX_PATH_MAX),
        bounded,
        jumpIf(LENGTH, "<", 1, unnamed),
      ],
      [zero(AREA, Area.draft, alignUp(UNIX_PATH_MAX, WORD)), readText(Area.draft)],
      [load(1, "r0", AREA, Area.draft), jumpIf("r0", "!=", 0, read)],
      [load(8, "r0", AREA, Area.mark), jumpIf("r0", "==", NO_LENGTH, unbounded)],
      [readInto(memory, Area.draft, LENGTH, unreadable), jump(abstract)],
      [unbounded, add(POINTER, 1), sub(LENGTH, 1), readText(Area.draft + 1), add(LENGTH, 1)],
      [load(1, "r0", AREA, Area.draft + 1), jumpIf("r0", "==", 0, unnamed)],
      [abstract, store(1, AREA, Area.draft, AT_SIGN), read, mov("r2", LENGTH), mov("r3", AT_SIGN), endWithJoined()],
      [unnamed, endWithWord("unix")],
    ];
  });

/** For the `struct sockaddr` at r2, of r3 bytes. */
export const socketAddress = (memory: Memory, environment: Environment): Instruction =>
  stringRoutine(`${memory} address`, (unreadable) => {
    const [unix, ipv4, ipv6, read] = [new Label(), new Label(), new Label(), new Label()];
    const readFirst = (size: number): Listing => [
      jumpIf(LENGTH, "<", size, unreadable),
      readInto(memory, Area.address, size, unreadable),
    ];
    return [
      [mov(POINTER, "r2"), mov(LENGTH, "r3"), readFirst(FAMILY_SIZE), load(2, "r0", AREA, Area.address)],
      [jumpIf("r0", "==", AF_UNIX, unix), jumpIf("r0", "==", AF_INET, ipv4), jumpIf("r0", "==", AF_INET6, ipv6)],
      [read, endWith(addressText(environment))],
      [ipv4, readFirst(sockaddrIn.size), jump(read), ipv6, readFirst(sockaddrIn6.size), jump(read)],
      [unix, mov("r2", POINTER), mov("r3", LENGTH), endWith(unixAddress(memory))],
    ];
  });

/** For the `struct socket` at r2. A connection that has ended keeps its peer, and one that is being made has none yet. */
function peerOfSocket(memory: KernelMemory, environment: Environment): Instruction {
  const [SOCK, SOCKET] = ["r6", "r7"] as const;
  return stringRoutine("socket's peer", (unreadable) => {
    const [unix, unnamed, ip, ipv6] = [new Label(), new Label(), new Label(), new Label()];
    const [wasConnected, connected, read] = [new Label(), new Label(), new Label()];
    const ifPresent = (member: AnyMember, code: () => Listing): Listing =>
      memory.find(member) === undefined ? jump(unreadable) : code();
    const ifWasConnected = (target: Label): Listing => [
      memory.read(SOCKET, "socket.state", 4),
      jumpIf("r0", "==", SS_CONNECTED, target),
    ];
    const state = memory.read(SOCK, "sock_common.skc_state", 1);
    return [
      [mov(SOCKET, "r2"), memory.read(SOCKET, "socket.sk"), jumpIf("r0", "==", 0, unreadable), mov(SOCK, "r0")],
      [memory.read(SOCK, "sock_common.skc_family", 2), store(2, AREA, Area.address, "r0")],
      [jumpIf("r0", "==", AF_UNIX, unix), jumpIf("r0", "==", AF_INET, ip), jumpIf("r0", "==", AF_INET6, ip)],
      [state, jumpIf("r0", "==", TCP_ESTABLISHED, read), ifWasConnected(read), jump(unreadable)],
      [
        ip,
        memory.read(SOCK, "sock_common.skc_dport", 2),
        store(2, AREA, PORT, "r0"),
        jumpIf("r0", "==", 0, unreadable),
      ],
      [state, jumpIf("r0", "==", TCP_CLOSE, wasConnected), jumpIf("r0", "!=", TCP_SYN_SENT, connected)],
      [wasConnected, ifWasConnected(connected), jump(unreadable)],
      [connected, load(2, "r0", AREA, Area.address), jumpIf("r0", "==", AF_INET6, ipv6)],
      [memory.read(SOCK, "sock_common.skc_daddr", 4), store(4, AREA, IPV4, "r0"), jump(read), ipv6],
      ifPresent("sock_common.skc_v6_daddr", () =>
        [0, WORD].map((at) => [
          memory.read(SOCK, memory.offsetOf("sock_common.skc_v6_daddr") + at),
          store(8, AREA, IPV6 + at, "r0"),
        ]),
      ),
      [read, endWith(addressText(environment)), unix],
      ifPresent("unix_sock.peer", () => [
        [memory.read(SOCK, "unix_sock.peer"), jumpIf("r0", "==", 0, unreadable), memory.read("r0", "unix_sock.addr")],
        [jumpIf("r0", "==", 0, unnamed), mov(SOCK, "r0"), memory.read(SOCK, "unix_address.len", 4), mov("r3", "r0")],
        [pointTo("r2", SOCK, memory.offsetOf("unix_address.name")), endWith(unixAddress("kernel"))],
      ]),
      [unnamed, endWithWord("unix")],
    ];
  });
}

/** For the descriptor in r2. */
export const peerAddress = (environment: Environment): Instruction =>
  stringRoutine("peer", (unreadable) => {
    const memory = new KernelMemory(environment.kernel);
    return [
      [
        findFile(memory, unreadable),
        mov("r6", "r0"),
        memory.read("r6", "file.f_inode"),
        memory.read("r0", "inode.i_sb"),
      ],
      [memory.read("r0", "super_block.s_magic"), jumpIf("r0", "!=", SOCKFS_MAGIC, unreadable)],
      [memory.read("r6", "file.private_data"), mov("r2", "r0"), mov("r1", AREA), peerOfSocket(memory, environment)],
      requireStillOpen(memory, unreadable),
    ];
  });
