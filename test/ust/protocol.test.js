/** The wire formats and the readers of untrusted bytes, with no program running. */
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import * as messages from "../../src/abi/ust/messages.ts";
import * as provider from "../../src/abi/ust/provider.ts";
import { Requests } from "../../src/abi/ust/requests.ts";
import * as ust from "../../src/abi/ust/structs.ts";
import { tracepointsOf } from "../../src/backends/lttng/ust/tracepoints/providers.ts";
import { HitctlError } from "../../src/common/errors.ts";
import { CellStore } from "../../src/counting/cell-store.ts";
import { ElfFile } from "../../src/symbols/elf.ts";
import { includeFlags, plugin, program, ustTest } from "./support.js";

const seeded = { seed: 6, numRuns: 2000 };

/** Each layout with its C name and, for all but those that only begin a struct, its size checked too. */
const described = [
  [provider.probeDesc, "lttng_ust_probe_desc"],
  [provider.tracepointClass, "lttng_ust_tracepoint_class"],
  [provider.tracepoint, "lttng_ust_tracepoint", "start"],
  [provider.eventDesc, "lttng_ust_event_desc", "start"],
  [provider.eventField, "lttng_ust_event_field"],
  [provider.typeInteger, "lttng_ust_type_integer", "start"],
  [provider.typeEnum, "lttng_ust_type_enum"],
  [provider.typeArray, "lttng_ust_type_array"],
  [provider.typeSequence, "lttng_ust_type_sequence"],
  [ust.tracerVersion, "lttng_ust_abi_tracer_version"],
  [ust.tracepointEntry, "lttng_ust_abi_tracepoint_iter", "start"],
];
const layouts = {
  2.13: [
    ...described,
    [ust.oldCounterConf, "lttng_ust_abi_counter_conf"],
    [ust.oldCounterCpu, "lttng_ust_abi_counter_cpu", "start"],
    [ust.legacyEventNotifier, "lttng_ust_abi_event_notifier"],
    [ust.legacyNotification, "lttng_ust_abi_event_notifier_notification"],
  ],
  2.16: [
    ...described,
    [ust.counterConf, "lttng_ust_abi_counter_conf"],
    [ust.counterDimension, "lttng_ust_abi_counter_dimension"],
    [ust.counterCpu, "lttng_ust_abi_counter_cpu"],
    [ust.event, "lttng_ust_abi_event"],
    [ust.eventNotifier, "lttng_ust_abi_event_notifier"],
    [ust.counterEvent, "lttng_ust_abi_counter_event"],
    [ust.keyToken, "lttng_ust_abi_key_token"],
    [ust.bytecode, "lttng_ust_abi_filter_bytecode"],
    [ust.exclusion, "lttng_ust_abi_event_exclusion"],
    [ust.notification, "lttng_ust_abi_event_notifier_notification"],
  ],
};

/** How C spells a member; null for padding and bit fields. */
function memberInC(layout, member) {
  const isType = "type" in layout.members && "struct_size" in layout.members && layout !== provider.eventField;
  if (isType && member === "type") return "parent.type";
  if (/padding|other_dimensions/.test(member) || (member === "flags" && "struct_size" in layout.members)) return null;
  if (layout === ust.oldCounterConf && member === "size") return "dimensions[0].size";
  return layout === ust.legacyEventNotifier && member !== "error_counter_index" ? `event.${member}` : member;
}

for (const [headers, major] of [
  ["2.13", provider.OLDEST_PROVIDER_MAJOR],
  ["2.16", provider.COUNTING_PROVIDER_MAJOR],
]) {
  ustTest(`layouts are what a C compiler makes of the headers of ${headers}`, async (box) => {
    const expected = { LTTNG_UST_PROVIDER_MAJOR: major };
    for (const [layout, name, isStart] of layouts[headers]) {
      if (!isStart) expected[`sizeof(struct ${name})`] = layout.size;
      for (const [member, offset] of Object.entries(layout.offsets)) {
        const spelt = memberInC(layout, member);
        if (spelt) expected[`offsetof(struct ${name}, ${spelt})`] = offset;
      }
    }
    const prints = Object.keys(expected).map((value) => `printf("%d\\n", (int)${value});`);
    const includes = ["stddef.h", "stdio.h", "lttng/ust-abi.h", "lttng/ust-events.h", "lttng/tracepoint-types.h"].map(
      (file) => `#include <${file}>`,
    );
    writeFileSync(box.path("layouts.c"), [...includes, "int main(void) {", ...prints, "}"].join("\n"));
    execFileSync("cc", [...includeFlags(headers), "-o", box.path("layouts"), box.path("layouts.c")]);
    const printed = execFileSync(box.path("layouts"), { encoding: "utf8" }).split("\n");
    expect(Object.fromEntries(Object.keys(expected).map((value, i) => [value, Number(printed[i])]))).toEqual(expected);
  });
}

test("protocol 10 has the framing of 9 and the counter commands of 11", () => {
  const { pieces, replies } = new Requests(10).counterCpu(5, 64, 1, "file");
  const [header, payload, carrier] = pieces;
  expect([replies, header.data.length, carrier]).toEqual([2, 612, { data: Buffer.of(0), file: "file" }]);
  expect([0, 4, 40].map((at) => header.data.readUInt32LE(at))).toEqual([5, 0xd3, 16]);
  expect(payload.data.toString("hex")).toBe("10000000" + "1002000000000000" + "01000000");

  const [create, conf] = new Requests(10).counter(4, 64).pieces;
  expect([create.data.readUInt32LE(4), create.data.readUInt32LE(40)]).toEqual([0xc1, 64]);
  expect([0, 12, 24, 28, 40].map((at) => conf.data.readUInt32LE(at))).toEqual([32, 1, 1, 32, 64]);
});

describe("the message parsers", () => {
  const key = (text) =>
    Buffer.concat([
      ust.keyRequest.encode({ notify_cmd: 3, key_string_len: text.length + 1, user_token: 7 }),
      Buffer.from(`${text}\0`),
    ]);
  const enumeration = Buffer.concat([ust.enumRequest.encode({ notify_cmd: 2, entries_len: 9 }), Buffer.alloc(9)]);
  const record = (layout) => Buffer.concat([layout.encode({ token: 1, capture_buf_size: 2 }), Buffer.of(0x91, 5)]);
  const samples = [
    [messages.parseRegistration, ust.registration.encode({ magic: ust.MAGIC, major: 9, bits_per_long: 64 })],
    [messages.replyParser(9), ust.legacyReply.encode({ cmd: 0x44 })],
    [messages.replyParser(11), ust.reply.encode({ cmd: 0x44 })],
    [messages.parseQuestion, key("myapp:tick")],
    [messages.parseQuestion, enumeration],
    [messages.notificationParser(9), record(ust.legacyNotification)],
    [messages.notificationParser(11), record(ust.notification)],
  ];

  test("wait for a whole message, and take no more than one", () => {
    for (const [parse, sample] of samples) {
      for (let cut = 0; cut < sample.length; cut++) expect(parse(sample.subarray(0, cut))).toBeUndefined();
      expect(parse(Buffer.concat([sample, sample]))).toEqual({ message: parse(sample).message, size: sample.length });
    }
    expect(messages.parseQuestion(key("a:b")).message).toEqual({ kind: "key", token: 7n, key: "a:b" });
  });

  test("refuse a length past the limit before its bytes come", () => {
    const huge = [
      ust.keyRequest.encode({ notify_cmd: 3, key_string_len: 4097 }),
      ust.enumRequest.encode({ notify_cmd: 2, entries_len: 2 ** 32 - 1 }),
    ];
    for (const message of huge) expect(() => messages.parseQuestion(message)).toThrow(messages.ProtocolError);
  });

  test("stay within damaged input, or refuse it", () => {
    const edits = fc.array(fc.tuple(fc.oneof(fc.nat(24), fc.nat()), fc.nat(255)), { maxLength: 8 });
    const property = fc.property(
      fc.constantFrom(...samples),
      edits,
      fc.uint8Array(),
      ([parse, sample], changes, tail) => {
        const input = Buffer.concat([sample, tail]);
        for (const [at, byte] of changes) input[at % input.length] = byte;
        try {
          const parsed = parse(input);
          return parsed === undefined || (parsed.size > 0 && parsed.size <= input.length);
        } catch (error) {
          return error instanceof messages.ProtocolError;
        }
      },
    );
    fc.assert(property, seeded);
  });
});

describe("the reader of providers", () => {
  const read = (data) => tracepointsOf(ElfFile.fromBuffer("sample", data));

  ustTest("tells a provider that takes counter events from one that would ignore them", async () => {
    const takes = (build) => read(readFileSync(program("myapp", build))).get("myapp:tick").takesCounterEvents;
    expect([takes("2.16"), takes("2.13 headers on 2.16")]).toEqual([true, false]);
  });

  ustTest("gives a catalog or an error for a damaged file", async () => {
    const original = readFileSync(plugin("2.13"));
    const { sections } = ElfFile.fromBuffer("sample", original);
    const used = sections.filter(({ name, size }) => size > 0 && /^(\.data|\.rela\.dyn|\.dynsym|lttng)/.test(name));
    const headers = { offset: original.length - 64 * sections.length, size: 64 * sections.length };
    const edits = fc.array(fc.tuple(fc.constantFrom(...used, headers), fc.nat(), fc.nat(255)), {
      minLength: 1,
      maxLength: 12,
    });
    const property = fc.property(edits, (changes) => {
      const data = Buffer.from(original);
      for (const [{ offset, size }, at, byte] of changes) data[offset + (at % size)] = byte;
      try {
        return read(data) instanceof Map;
      } catch (error) {
        if (error instanceof HitctlError) return error.code === "BAD_BINARY";
        throw error;
      }
    });
    fc.assert(property, { ...seeded, numRuns: 500 });
  });
});

test("a batch of hits spills into the global value as single hits would", () => {
  const property = fc.property(
    fc.integer({ min: 2, max: 40 }),
    fc.array(fc.nat(100), { maxLength: 5 }),
    (step, batches) => {
      const cells = new CellStore({
        shape: { kind: "indexed", dimensions: [{ size: 1 }] },
        bitness: 64,
        globalSumStep: step,
      });
      const model = { global: 0, cpu: 0 };
      for (const hits of batches) {
        cells.count({ index: [0] }, 0, BigInt(hits));
        for (let i = 0; i < hits; i++) {
          if (++model.cpu > step) [model.cpu, model.global] = [model.cpu - (step >> 1), model.global + (step >> 1)];
        }
      }
      const [global, cpu] = cells.read({ perCpu: true, zeros: true }, () => []).rows;
      return Number(global.value) === model.global && Number(cpu.value) === model.cpu;
    },
  );
  fc.assert(property, { ...seeded, numRuns: 300 });
});
