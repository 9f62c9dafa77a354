import fc from "fast-check";
import { expect, test } from "vitest";
import { globMatcher } from "../../src/query/glob.ts";
import { parseProbe } from "../../src/query/probe.ts";
import { textFromBytes } from "../../src/common/text.ts";

test("bytes become text reversibly", () => {
  const bytesOf = (text) =>
    Buffer.concat(
      (text.match(/\\x..|\\\\|./gsu) ?? []).map((piece) =>
        piece.startsWith("\\x") ? Buffer.from(piece.slice(2), "hex") : Buffer.from(piece === "\\\\" ? "\\" : piece),
      ),
    );
  const byte = fc.oneof(fc.nat(255), fc.constantFrom(...Buffer.from("\\x4é€😀\ufffd")));
  fc.assert(
    fc.property(fc.array(byte), (bytes) => bytesOf(textFromBytes(Buffer.from(bytes))).equals(Buffer.from(bytes))),
    { seed: 1, numRuns: 3000 },
  );
});

test("globs agree with regular expressions", () => {
  const over = (alphabet) => fc.string({ unit: fc.constantFrom(...alphabet), maxLength: 7 });
  const agrees = (glob, text) =>
    globMatcher(glob)(text) === new RegExp(`^${glob.replaceAll("?", ".").replaceAll("*", ".*")}$`, "u").test(text);
  fc.assert(fc.property(over("ab😀*?"), over("ab😀"), agrees), { seed: 1, numRuns: 3000 });
});

test.each([
  ["uprobe:./app:db::*", { kind: "uprobe", path: "./app", name: "db::*" }],
  ["kprobe:vfs_read+0x10", { name: "vfs_read", offset: 16n }],
  ["kprobe:0xffffffff81000000", { address: 0xffffffff81000000n }],
  ["usdt:libc:*", { path: "libc", provider: "*", name: "*" }],
  ["tracepoint:sched:sched_*", { provider: "sched", name: "sched_*" }],
])("%s is a probe", (text, parts) => expect(parseProbe(text)).toMatchObject(parts));

test.each([
  "",
  "fsync",
  "syscall:",
  "sycall:read",
  "tracepoint:sched",
  "kretprobe:f+4",
  "uprobe:./app",
  "constructor",
  "constructor:x:y",
])("'%s' is not a probe", (text) =>
  expect(() => parseProbe(text)).toThrow(expect.objectContaining({ code: "BAD_PROBE" })),
);
