import { execFileSync } from "node:child_process";
import { closeSync, openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { Opcode } from "../../src/abi/lttng/bytecode.ts";
import { describeDialect } from "../../src/abi/lttng/describe.ts";
import { dialectOf } from "../../src/abi/lttng/dialects.ts";
import { parseEventFields } from "../../src/abi/lttng/metadata.ts";
import { requests } from "../../src/abi/lttng/requests.ts";
import { ringBufferRequests } from "../../src/abi/lttng/ring-buffer.ts";
import { notification, tracerAbiVersion, tracerVersion } from "../../src/abi/lttng/structs.ts";
import { NotifierGroup } from "../../src/backends/lttng/kernel/tracer/notifier-group.ts";
import { NotifierRuleGroup, splitNotifications } from "../../src/backends/lttng/kernel/notifiers/rule-group.ts";
import { Cleanup } from "../../src/common/cleanup.ts";
import { Tracer } from "../../src/backends/lttng/kernel/tracer/tracer.ts";
import { parseRequestNumber } from "../../src/commands/abi/request-number.ts";
import { checkout, cliTest } from "../support/index.js";

/** What a C compiler printed for the headers of each release. */
const layouts = JSON.parse(readFileSync(join(checkout, "test/data/lttng-kernel-layouts.json"), "utf8"));

const byName = (items, value) => Object.fromEntries(items.map((item) => [item.name, value(item)]));

describe.each(Object.keys(layouts.dialects))("dialect %s", (name) => {
  const measured = layouts.dialects[name];
  const ours = describeDialect(name.replace("-pre2.0", ""));

  test("has every request number", () => {
    // The layouts leave out the header of the ring buffer.
    const inMainHeader = ours.requests.filter((request) => !(request.name in ringBufferRequests));
    expect(byName(inMainHeader, ({ number }) => number)).toEqual(measured.ioctls);
  });

  test("has every size, offset and type", () => {
    const fieldsOf = ({ fields }) => byName(fields, ({ offset, size, type }) => ({ offset, size, type }));
    expect(byName(ours.structs, (struct) => ({ size: struct.size, fields: fieldsOf(struct) }))).toEqual(
      measured.structs,
    );
  });

  test("has every enum value", () => expect(byName(ours.enums, ({ values }) => values)).toEqual(measured.enums));
});

test("the opcodes are the tracer's", () => expect(layouts.bytecode_opcodes.values).toMatchObject(Opcode));

test.each([
  [13, 5, "2020-dev"],
  [13, 6, "2.13"],
  [14, 7, "2.14"],
  [15, 7, "2.15"],
  [16, 7, "2.15"],
  [16, 8, "2.16"],
  [17, 9, "2.16"],
  [12, 5, undefined],
  [13, 0, undefined],
])("tracer 2.%i with ABI 2.%i speaks %s", (tracer, abi, dialect) => {
  expect(dialectOf({ major: 2, minor: tracer }, { major: 2, minor: abi })?.name).toBe(dialect);
});

/** Writes down what is sent. It answers nothing but the two version requests. */
function recorder(sent, patchlevel = 0) {
  const handle = {
    send(request, argument) {
      sent.push(`${request.number.toString(16).padStart(8, "0")} ${argument?.toString("hex") ?? ""}`);
      if (request === requests.TRACER_VERSION) tracerVersion.write(argument, 0, { major: 2, minor: 13, patchlevel });
      if (request === requests.TRACER_ABI_VERSION) tracerAbiVersion.write(argument, 0, { major: 2, minor: 5 });
    },
    open: (request, argument) => (handle.send(request, argument), handle),
    close() {},
  };
  return handle;
}

function cHeader({ ioctls, enums, structs }) {
  const declare = (name, { type, size }) => {
    const [, element, length = ""] = /^(.*?)(\[\d+\])?$/.exec(type);
    if (element === "bytes") return `uint8_t ${name}[${size}];`;
    return `${element.replace(/^u(\d+)$/, "uint$1_t").replace(/^i(\d+)$/, "int$1_t")} ${name}${length};`;
  };
  const struct = ([name, { size, fields }]) => {
    const all = Object.entries(fields);
    const inUnion = all.filter(([field]) => field.startsWith("u.")).map(([field, it]) => declare(field.slice(2), it));
    const members = all
      .filter(([field]) => !field.startsWith("u."))
      .map(([field, it]) => (it.type === "union" ? `union { ${inUnion.join(" ")} } u;` : declare(field, it)));
    const checks = all.map(([field, { offset }]) => `offsetof(struct ${name}, ${field}) == ${offset}`);
    return `struct ${name} { ${members.join(" ")} };
      _Static_assert(sizeof(struct ${name}) == ${size} && ${checks.join(" && ")}, "${name}");`;
  };
  const constants = [ioctls, ...Object.values(enums)].flatMap(Object.entries);
  return [
    "#include <stddef.h>\n#include <stdint.h>\n#pragma pack(1)",
    ...constants.map(([name, value]) => `#define ${name} ${value}`),
    ...Object.entries(structs)
      .filter(([name]) => !name.startsWith("old_"))
      .map(struct),
  ].join("\n");
}

cliTest("on ABI 2.5, hitctl sends the bytes that a C program does", { programs: ["cc"] }, (box) => {
  writeFileSync(box.path("lttng-2020.h"), cHeader(layouts.dialects["2020-dev"]));
  execFileSync("cc", [`-I${box.dir}`, join(checkout, "test/data/lttng-2020-sequence.c"), "-o", box.path("sequence")]);

  const sent = [];
  const group = new NotifierGroup(new Tracer(recorder(sent)), 64, new Cleanup());
  const first = group.add(7, { kind: "tracepoint", name: "sched_switch" }, {});
  const second = group.add(63, { kind: "kprobe", name: "vfs_read", offset: 5n }, {});
  group.setEnabled([{ ...first }, { ...second }], true);
  group.errors.read(7, 1);
  group.errors.aggregate(7);
  group.errors.clear(7);
  expect(`${sent.join("\n")}\n`).toBe(execFileSync(box.path("sequence"), { encoding: "utf8" }));
});

cliTest("what a notifier sends or loses while it is first enabled is dropped", (box) => {
  writeFileSync(box.path("stream"), notification.encode({ token: 0 }));
  const sent = [];
  const control = Object.assign(recorder(sent), { fd: openSync(box.path("stream")) });
  const captures = { programs: [], decode: () => [] };
  const group = new NotifierRuleGroup(
    new Tracer(control),
    [{ target: { kind: "tracepoint", name: "a" }, captures }],
    new Cleanup(),
  );
  sent.length = 0;
  for (const enabled of [true, false, true]) group.setEnabled(enabled);
  expect(group.take()).toEqual([]);
  closeSync(control.fd);
  const { ENABLE, DISABLE, WAIT_QUIESCENT, COUNTER_CLEAR } = requests;
  expect(sent.map((line) => parseInt(line, 16))).toEqual(
    [ENABLE, WAIT_QUIESCENT, COUNTER_CLEAR, DISABLE, ENABLE].map(({ number }) => number),
  );
});

test("requests that crash the kernel are never sent", () => {
  const sent = [];
  const group = new NotifierGroup(new Tracer(recorder(sent)), 4, new Cleanup());
  const before = sent.length;
  const kprobe = { kind: "kprobe", name: "vfs_read", offset: 0n };
  for (const slot of [4, -1, NaN]) expect(() => group.add(slot, kprobe, {})).toThrow(RangeError);
  expect(() => group.add(0, kprobe, { filter: { data: Buffer.of(1), relocOffset: 1 } })).toThrow("no bytecode");
  expect(sent).toHaveLength(before);
  expect([9, 10, 11].map((patchlevel) => new Tracer(recorder([], patchlevel)).prioIsSafe)).toEqual([
    false,
    false,
    true,
  ]);
});

test("a notification that is split anywhere comes out whole", () => {
  const record = (token, captures) => [notification.encode({ token, capture_buf_size: captures.length }), captures];
  const stream = Buffer.concat([...record(3, Buffer.of(0x91, 5)), ...record(4, Buffer.of())]);
  for (let cut = 0; cut <= stream.length; cut++) {
    const first = splitNotifications(stream.subarray(0, cut));
    const second = splitNotifications(Buffer.concat([first.rest, stream.subarray(cut)]));
    expect([...first.records, ...second.records]).toEqual([
      { token: 3, captures: Buffer.of(0x91, 5), size: 44 },
      { token: 4, captures: Buffer.of(), size: 42 },
    ]);
  }
});

test("metadata gives the fields of an event, but not those nested in them", () => {
  const integer = (size, signed, encoding = "none") =>
    `integer { size = ${size}; align = 8; signed = ${signed}; encoding = ${encoding}; base = 10; }`;
  const events = parseEventFields(`event {\n\tname = "demo";\n\tid = 0;\n\tfields := struct {
    ${integer(8, 0, "UTF8")} _comm[16];
    enum : ${integer(64, 1)} { "a;}" = 0, "b" = 1, } _state;
    struct { ${integer(32, 0)} _inner; } _outer;
    ${integer(32, 0)} _list[ __list_length ];
    string _path;\n\t};\n};\n`);
  expect(Object.fromEntries(events.get("demo"))).toEqual({
    comm: { kind: "string" },
    state: { kind: "integer", bits: 64, signed: true },
    outer: { kind: "compound" },
    list: { kind: "compound" },
    path: { kind: "string" },
  });
});

test("a request number is read as strace and debuggers print it", () => {
  const forms = ["0xC052F6C0", "0xffffffffc052f6c0", "3226662592", "_IOC(_IOC_READ|_IOC_WRITE, 0xf6, 0xc0, 0x52)"];
  expect(forms.map(parseRequestNumber)).toEqual(forms.map(() => 0xc052f6c0));
  expect(parseRequestNumber("_IOC(_IOC_NONE, 0xf6, 0x45, 0)")).toBe(0xf645);
  for (const bad of [
    "",
    "F684",
    "0x1C052F6C0",
    "4294967296",
    "1e3",
    "_IOC(_IOC_UP, 1, 1, 1)",
    "_IOC(_IOC_NONE,256,1,1)",
  ]) {
    expect(() => parseRequestNumber(bad), bad).toThrow("is not an ioctl request number");
  }
});

cliTest("abi decode names a request in each dialect, and abi show prints one dialect", async (box) => {
  expect((await box.json(["abi", "decode", "0x40C0F684"])).requests).toMatchObject([
    { name: "COUNTER", size: 192, argument: "struct counter_conf", dialects: ["2.13"] },
    { name: "OLD_COUNTER", argument: "struct old_counter_conf", dialects: ["2.14", "2.15", "2.16"] },
  ]);
  expect(await box.error(["abi", "decode", "0x40C0F684", "--dialect", "2020-dev"])).toMatchObject({
    status: 2,
    hint: expect.stringContaining("COUNTER is 0x407CF684 in 2020-dev"),
  });
  expect((await box.ok(["abi", "show", "--dialect", "2011"])).stdout).toMatch(/^EVENT\s+0x4118F661\s+write\s+280/m);
});
