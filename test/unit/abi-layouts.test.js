import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import * as bpf from "../../src/abi/bpf.ts";
import { assemble } from "../../src/abi/bpf-assembler.ts";
import * as op from "../../src/abi/bpf-instructions.ts";
import { btfHeader } from "../../src/abi/btf.ts";
import { requestGroup } from "../../src/abi/ioctl.ts";
import { array, chars, i16, packed, struct, u16, u32, u64, u8, union } from "../../src/abi/layout.ts";
import { registerLayouts } from "../../src/abi/trace-registers.ts";
import { cliTest } from "../support/index.js";

const mixed = { a: u8, b: u64, c: array(u16, 3), d: union({ x: u32, y: chars(5) }), e: u8 };
const MIXED = "{ __u8 a; __u64 b; __u16 c[3]; union { __u32 x; char y[5]; } d; __u8 e; }";

/** [C expression, our value] for each member, which C may reach by another path. */
const members = (type, layout, path = (name) => name) =>
  Object.entries(layout.offsets).flatMap(([name, offset]) =>
    path(name) ? [[`offsetof(${type}, ${path(name)})`, offset]] : [],
  );
const attr = (layout, prefix = "") => members("union bpf_attr", layout, (name) => prefix + name);
const constants = (prefix, values) => Object.entries(values).map(([name, value]) => [prefix + name, value]);

cliTest("layouts and numbers are those that a C compiler prints", { programs: ["cc"] }, (box) => {
  const linkPath = (prefix) => (name) =>
    name === "link_flags" ? "link_create.flags" : `link_create.${/_fd|attach/.test(name) ? "" : prefix}${name}`;
  const group = requestGroup("linux", 0xf6);
  // Multi-uprobe links are newer than Debian 12's headers; the kernel tests cover them.
  const { TRACE_UPROBE_MULTI, TRACE_UPROBE_SESSION, ...attachTypes } = bpf.AttachType;
  expect([TRACE_UPROBE_MULTI, TRACE_UPROBE_SESSION]).toEqual([48, 57]);
  const { offsets } = registerLayouts.x64();
  const facts = [
    ...members("struct natural", struct(mixed)),
    ...members("struct tight", packed(mixed)),
    ["sizeof(struct natural)", struct(mixed).size],
    ["sizeof(struct tight)", packed(mixed).size],
    ["_IO(0xf6, 1)", group.none(1).number],
    ["_IOR(0xf6, 2, struct tight)", group.read(2, packed(mixed)).number],
    ["_IOW(0xf6, 3, __u32)", group.write(3, u32).number],
    ["_IOWR(0xf6, 255, struct natural)", group.readWrite(255, struct(mixed)).number],
    ...[
      bpf.mapCreateAttr,
      bpf.mapElementAttr,
      bpf.programLoadAttr,
      bpf.objectAttr,
      bpf.nextIdAttr,
      bpf.btfLoadAttr,
    ].flatMap((layout) => attr(layout)),
    ...attr(bpf.mapBatchAttr, "batch."),
    ...attr(bpf.infoAttr, "info."),
    ...attr(bpf.rawTracepointAttr, "raw_tracepoint."),
    ...members("union bpf_attr", bpf.perfLinkAttr, linkPath("perf_event.")),
    ...members("union bpf_attr", bpf.kprobeMultiAttr, linkPath("kprobe_multi.")),
    ...members("struct bpf_map_info", bpf.mapInfo),
    ...members("struct bpf_link_info", bpf.linkInfo),
    ...members("struct bpf_prog_info", bpf.programInfo, (name) => !/unused/i.test(name) && name),
    ...members("struct btf_header", btfHeader),
    ...members("struct pt_regs", { offsets }),
    ...constants("BPF_", bpf.BpfCommand),
    ...constants("BPF_", attachTypes),
    ...constants("BPF_MAP_TYPE_", bpf.MapType),
    ...constants("BPF_PROG_TYPE_", bpf.ProgramType),
    ...constants("BPF_LINK_TYPE_", bpf.LinkType),
    ...constants("BPF_F_", bpf.MapFlag),
  ];
  const headers = ["stddef.h", "stdio.h", "sys/ioctl.h", "asm/ptrace.h", "linux/bpf.h", "linux/btf.h"];
  const source = [
    ...headers.map((header) => `#include <${header}>`),
    `struct natural ${MIXED}; struct __attribute__((packed)) tight ${MIXED};`,
    `int main(void) { ${facts.map(([fact]) => `printf("%lu\\n", (unsigned long)${fact});`).join("\n")} }`,
  ];
  writeFileSync(box.path("facts.c"), source.join("\n"));
  const printed = execFileSync("sh", ["-c", "cc -o facts facts.c && ./facts"], {
    cwd: box.dir,
    encoding: "utf8",
  }).split("\n");
  expect(facts).toEqual(facts.map(([fact], i) => [fact, Number(printed[i])]));
});

test("BSD requests have their own direction bits", () => {
  const group = requestGroup("bsd", 0x54);
  expect([group.read(5, u32), group.write(2, u32), group.none(1)].map(({ number }) => number)).toEqual([
    0x40045405, 0x80045402, 0x20005401,
  ]);
});

test.each([
  { a: 256 },
  { a: -1 },
  { a: 1.5 },
  { a: NaN },
  { b: -1n },
  { b: 1n << 64n },
  { b: 2 ** 53 },
  { c: [1, 2, 3, 4] },
  { d: { y: "12345" } },
  { s: 32768 },
])("a value that does not fit is refused: %o", (value) =>
  expect(() => struct({ ...mixed, s: i16 }).encode(value)).toThrow(RangeError),
);

test("the assembler encodes instructions, resolves labels and leaves out dead code", () => {
  const end = new op.Label();
  const listing = [
    op.loadConstant("r1", 0x1122334455667788n),
    op.jumpIf("r1", "s<", -1, end),
    [op.load(4, "r2", "r10", -8), op.store(1, "r2", 3, 7), op.atomicAdd("r0", 8, "r1"), false],
    [op.call("map_lookup_elem"), op.exit(), op.mov("r0", 9)],
    [end, op.mov("r0", "r2"), op.exit()],
  ];
  expect(assemble(listing).code.toString("hex").match(/.{16}/g)).toEqual([
    "1801000088776655",
    "0000000044332211",
    "c5010500ffffffff",
    "61a2f8ff00000000",
    "7202030007000000",
    "db10080000000000",
    "8500000001000000",
    "9500000000000000",
    "bf20000000000000",
    "9500000000000000",
  ]);
});
