/** Known answers for paths, peers, addresses and command lines, which every back end that has them must give. */
import { realpathSync } from "node:fs";
import { SocketAddress } from "node:net";
import fc from "fast-check";
import { expect } from "vitest";
import { isGuest, kernelTest, workload } from "../support/index.js";

export const program = () => realpathSync(workload("values"));
export const cut = (text) => `${text.slice(0, 255)}\\…`;

/** Runs a scene of the workload. `keys` has each hit's key as a list, in no order. */
export async function play(box, backend, { probes, by, flags = [], scene }) {
  const rule = [...probes.flatMap((probe) => ["-e", probe]), "--by", by, ...flags];
  const { stdout, stderr } = await box.ok(["run", "--json", "--backend", backend, ...rule, "--", program(), ...scene]);
  const result = JSON.parse(stdout);
  const keys = result.rows.flatMap(({ key, value }) => Array(value).fill(Object.values(key)));
  return { result, keys, stderr };
}

/** The value of an expression at each call that the scene labels. */
export async function labelled(box, backend, expression, ...scene) {
  const played = await play(box, backend, { probes: ["syscall:fgetxattr"], by: `name,${expression}`, scene });
  return { ...played, values: Object.fromEntries(played.keys) };
}

export const sorted = (keys) => keys.map((key) => JSON.stringify(key)).sort();

const u16 = (value, order) => Buffer.from(order === "BE" ? [value >> 8, value & 0xff] : [value & 0xff, value >> 8]);
const family = (number, ...rest) => Buffer.concat([u16(number), ...rest.map((part) => Buffer.from(part, "latin1"))]);
const ipv4 = (bytes, port) => family(2, u16(port, "BE"), bytes, Buffer.alloc(8));
const ipv6 = (groups, port) =>
  family(10, u16(port, "BE"), Buffer.alloc(4), ...groups.map((group) => u16(group, "BE")), Buffer.alloc(4));

/** Checks `by` on cases of [bytes, expected, length]. The bytes end where their mapping does. */
export async function expectOfBuffers(box, backend, by, cases, probe = "syscall:connect", place = "arg0") {
  const scene = [
    "buffers",
    ...cases.map(([bytes, , length = bytes.length]) => `${Buffer.from(bytes).toString("hex")}:${length}`),
  ];
  const values = new Map((await play(box, backend, { probes: [probe], by: `${place},${by}`, scene })).keys);
  expect(cases.map((_, i) => values.get(-i - 2))).toEqual(cases.map(([, expected]) => expected));
}

export const addressesWithoutLength = [
  [ipv4([127, 0, 0, 1], 5432), "127.0.0.1:5432"],
  [ipv6([0, 0, 0, 0, 0, 0, 0, 1], 80), "[::1]:80"],
  [family(1, "/run/x\0"), "/run/x"],
  [family(1, "p".repeat(108)), "p".repeat(108)],
  [family(1, "\0name\0"), "@name"],
  [family(1, "\0\0"), "unix"],
];

/** A URL compresses as RFC 5952 says. Only a socket address writes a mapped one with dots. */
function ipv6ByNode(groups) {
  const address = groups.map((group) => group.toString(16)).join(":");
  if (!address.startsWith("0:0:0:0:0:ffff:")) return new URL(`http://[${address}]`).hostname;
  return `[${new SocketAddress({ address, family: "ipv6" }).address}]`;
}

function randomAddresses(count) {
  const edges = [1, 9, 10, 15, 16, 99, 100, 255, 256, 999, 1000, 4095, 4096, 9999, 10_000, 65_535];
  const nonZero = fc.oneof(fc.constantFrom(...edges), fc.integer({ min: 1, max: 65_535 }));
  const samples = fc.sample(fc.tuple(fc.array(nonZero, { minLength: 8, maxLength: 8 }), nonZero), count);
  return samples.flatMap(([numbers, port], i) => {
    const bytes = numbers.slice(0, 4).map((number) => number & 0xff);
    // Every set of groups that are 0 has its turn.
    const groups = numbers.map((number, group) => ((i >> group) & 1 ? 0 : number));
    const mapped = [0, 0, 0, 0, 0, 0xffff, ...groups.slice(0, 2)];
    return [
      [ipv4(bytes, port), `${new SocketAddress({ address: bytes.join(".") }).address}:${port}`],
      ...[groups, mapped].map((address) => [ipv6(address, port), `${ipv6ByNode(address)}:${port}`]),
    ];
  });
}

function pathTests(backend, test, minorTest) {
  test("path() names files, and the kinds that have no path", async (box) => {
    const { values, result } = await labelled(box, backend, "path(fd)", "files");
    const dir = realpathSync(box.dir);
    const filled = (letter, length) => `${dir}/`.padEnd(length, letter);
    const deepest = expect.toBeOneOf([null, cut(dir + "/d".repeat(200))]);
    expect(values).toEqual({
      ...{
        plain: `${dir}/plain`,
        odd: `${dir}/a\\\\b \\xff`,
        directory: dir,
        cwd: dir,
        root: "/",
        fifo: `${dir}/fifo`,
      },
      ...{ device: "/dev/null", proc: "/proc/version", deleted: `${dir}/gone (deleted)`, renamed: `${dir}/after` },
      ...{ pipe: "pipe", socket: "socket", eventfd: "eventfd", epoll: "eventpoll", inotify: "inotify" },
      ...{ memfd: "memfd:cache", pidfd: "pidfd", namespace: "net", high: `${dir}/after` },
      ...{ closed: null, negative: null, beyond: null },
      ...{ fits: filled("f", 255), over: cut(filled("o", 256)), "over by its mark": cut(filled("f", 255)) },
      ...{ deep: dir + "/d".repeat(100), deeper: isGuest ? deepest : cut(dir + "/d".repeat(200)), "too deep": deepest },
      long: cut(`${dir}/${"a".repeat(100)}/${"b".repeat(255)}`),
    });
    expect(result.caveats.map(({ code }) => code)).toContain("values_unknown");
  });

  kernelTest("path() crosses mounts, and stops at the process's root", async (box) => {
    const dir = realpathSync(box.dir);
    expect((await labelled(box, backend, "path(fd)", "mounts")).values).toEqual({
      ...{ mounted: `${dir}/jail/inner/sub/file`, bound: `${dir}/bound/file` },
      ...{ jailed: "/inner/sub/file", jail: "/", outside: `${dir}/outside` },
    });
  });

  test("the return of a close has the path and peer that it closed", async (box) => {
    const probes = ["syscall-exit:close", "syscall-exit:pread64"];
    const { keys, result } = await play(box, backend, { probes, by: "event,path(fd),peer(fd)", scene: ["closes"] });
    const file = `${realpathSync(box.dir)}/file`;
    const closed = [
      [file, null],
      ["socket", "sock"],
      [null, null],
    ].map((key) => [probes[0], ...key]);
    expect(sorted(keys)).toEqual(sorted([...closed, [probes[1], file, null]]));
    expect(result.exact).toBe(true);
  });

  minorTest("path(ret) is the file that was opened, and a glob selects it", async (box) => {
    const flags = ["--filter", 'ret < 0 || path(ret) == "/*/p*n"'];
    const { keys } = await play(box, backend, {
      probes: ["syscall-exit:openat"],
      by: "path(ret)",
      flags,
      scene: ["files"],
    });
    expect(sorted(keys)).toEqual(sorted([[`${realpathSync(box.dir)}/plain`], [null]]));
  });
}

function socketTests(backend, test, minorTest) {
  test("peer() names the other end of a connected socket", async (box) => {
    const { values, stderr } = await labelled(box, backend, "peer(fd)", "peers");
    const [server, client, server6] = stderr.trim().split(" ");
    expect(values).toEqual({
      ...{ client: `127.0.0.1:${server}`, accepted: `127.0.0.1:${client}`, udp: `127.0.0.1:${server}` },
      ...{ ipv6: `[::1]:${server6}`, mapped: `[::ffff:127.0.0.1]:${server}` },
      ...{ unix: "sock", unnamed: "unix", abstract: `@values-${server}`, full: "u".repeat(108) },
      ...{ listening: null, unconnected: null, "unix unconnected": null, netlink: null },
      ...{ file: null, "socket's file": null, closed: null },
    });
  });

  minorTest("the exit of accept4 has the peer, and the address if it gave one", async (box) => {
    const rule = { probes: ["syscall-exit:accept4"], by: "peer(ret),sockaddr(upeer_sockaddr)", scene: ["peers"] };
    const { keys, stderr } = await play(box, backend, rule);
    const client = `127.0.0.1:${stderr.split(" ")[1]}`;
    expect(sorted(keys)).toEqual(sorted([client, "unix", null].map((text) => [text, text])));
  });

  test("sockaddr() keeps to the call's length", (box) =>
    expectOfBuffers(box, backend, "sockaddr(uservaddr)", [
      ...addressesWithoutLength.slice(0, -1),
      [ipv4([0, 0, 0, 0], 0), "0.0.0.0:0"],
      [ipv4([1, 2, 3, 4], 5), null, 7],
      [ipv6([0, 0, 0, 0, 0, 0, 0, 1], 80), null, 16],
      [family(2, "ab"), null, 16],
      [family(1, "/run/x\0stale"), "/run/x"],
      [family(1, "/run/unended"), "/run/unended"],
      [family(1, "/run/xyz"), "/run/x", 8],
      [family(1, "p".repeat(126)), "p".repeat(108)],
      [family(1, "\0a\0b"), "@a@b"],
      [family(1, "\0name".padEnd(108, "\0")), "@name"],
      [family(1, "\0name"), "@na", 5],
      [family(1, "stale"), "unix", 2],
      ...Object.entries({ AF_UNSPEC: 0, AF_NETLINK: 16, AF_PACKET: 17, AF_40: 40, AF_65535: 65_535 }).map(
        ([name, number]) => [family(number), name],
      ),
      ...[0, 1, -1].map((length) => [ipv4([1, 2, 3, 4], 5), null, length]),
    ]));

  minorTest("sockaddr() writes any IP address as Node does", (box) =>
    expectOfBuffers(box, backend, "sockaddr(uservaddr)", randomAddresses(256)),
  );
}

function textTests(backend, test, minorTest) {
  test("str(p, n) reads no further than it must", (box) =>
    expectOfBuffers(box, backend, "str(uservaddr, addrlen)", [
      ["hello", "hello"],
      ["hello", "hel", 3],
      ["h", "h"],
      ["hello", "", 0],
      ["hello", null, -1],
      ["hello", null, 6],
      ["he\0lo", "he"],
      ["hell\0", "hell"],
      ["hi\0", "hi", 4000],
      ["x".repeat(255), "x".repeat(255)],
      ["x".repeat(300), "x".repeat(255), 255],
      [`${"x".repeat(255)}\0`, "x".repeat(255), 1000],
      ["x".repeat(256), cut("x".repeat(256))],
      ["x".repeat(256), cut("x".repeat(256)), 1 << 30],
    ]));

  minorTest("read_u8() to read_i64() read no further than they must", async (box) => {
    const bytes = Buffer.from("80818283848586f7", "hex");
    for (const [suffix, expected] of Object.entries({
      ...{ u8: 0x80, i8: -128, u16: 0x8180, i16: bytes.readInt16LE() },
      ...{ u32: 0x83828180, i32: bytes.readInt32LE(), u64: 0xf78685, i64: -0x8797b },
    })) {
      const size = suffix.slice(1) / 8;
      const by = `read_${suffix}(uservaddr)${size === 8 ? " >> 40" : ""}`;
      await expectOfBuffers(box, backend, by, [
        [bytes.subarray(0, size), expected],
        [bytes.subarray(0, size - 1), null],
      ]);
    }
  });

  test("cmdline follows a title, and is cut when long", async (box) => {
    const started = `${program()} titles a`;
    const short = await labelled(box, backend, "cmdline", "titles", "a");
    expect(short.values).toEqual({
      "as started": started,
      short: "server: idle",
      long: "t".repeat(started.length + 4),
    });
    const long = await labelled(box, backend, "cmdline", "titles", "a".repeat(400));
    expect(long.values).toEqual({ "as started": cut(started.padEnd(255, "a")), short: "server: idle" });
  });

  const compat = (key) => (process.arch === "x64" ? [key] : []);
  const [fits, over] = [`name none ${"x".repeat(245)}`, cut(`name none ${"y".repeat(246)}`)];

  test("the entry of an exec has what it asks for", async (box) => {
    const { keys } = await play(box, backend, { probes: ["syscall:execve*"], by: "exe,cmdline", scene: ["execs"] });
    const asked = [
      ...["name none  a b", fits, over, "name none at"].map((cmdline) => ["link", cmdline]),
      ["missing", "name failed"],
      ["./link", "late none"],
      ["./script", "name scripted"],
      // bpf cannot read this first argument at the entry, and a script's exec drops it.
      ["script", backend === "bpf" ? null : "lost late script"],
      [program(), "name none fd"],
      ...compat(["link", "compat none"]),
    ];
    expect(sorted(keys)).toEqual(sorted(asked));
  });

  minorTest("the exit of an exec has the program that then runs", async (box) => {
    const { keys } = await play(box, backend, {
      probes: ["syscall-exit:execve*"],
      by: "exe,cmdline",
      scene: ["execs"],
    });
    const cmdlines = [
      ...["name none  a b", fits, over, "late none", "name none at", "name none fd", ...compat("compat none")],
      ...["execs", "none ./script scripted", "none script late script"].map((rest) => `${program()} ${rest}`),
    ];
    expect(sorted(keys)).toEqual(sorted(cmdlines.map((cmdline) => [program(), cmdline])));
  });

  test("memory that is not paged in gives the values of the entry", async (box) => {
    const dir = realpathSync(box.dir);
    const inTurn = async (probe, by) => {
      await box.sh("rm -rf sock new");
      return (await play(box, backend, { probes: [probe], by, scene: ["deferred"] })).keys;
    };
    expect(await inTurn("syscall:connect", "sockaddr(uservaddr),peer(fd)")).toEqual([["sock", null]]);
    expect(await inTurn("syscall:write", "str(buf, count),path(fd)")).toEqual([["written", `${dir}/file`]]);
    expect(await inTurn("syscall:renameat2", "newname,path(newdfd)")).toEqual([["../new", `${dir}/old`]]);
    expect(await inTurn("syscall:nanosleep", "read_u64(rqtp + 8)")).toEqual([[1234]]);
    expect(await inTurn("syscall:prlimit64", "resource,read_u64(old_rlim)")).toContainEqual([
      4,
      expect.toBeOneOf([null, 7]),
    ]);
    const before = expect.toBeOneOf([null, "before"]);
    expect(await inTurn("syscall:pread64", "str(buf, count),str(buf)")).toEqual([[before, before]]);
  });
}

/** Defines the tests. `test` is `kernelTest` or `cliTest`, and `minorTest` is for those that need no second kernel. */
export function valueTests(backend, test, minorTest = test) {
  for (const define of [pathTests, socketTests, textTests]) define(backend, test, minorTest);
}
