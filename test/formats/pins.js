/**
 * The pins of the bpf back end as plain data, and back. It copies bytes, and knows nothing of the product's layouts
 * but that `cells` has a stripe for each possible CPU and then the global one. Links are left out, and programs come
 * back as ones that do nothing.
 */
import { mkdirSync, readdirSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { mapInfo, MapType } from "../../src/abi/bpf.ts";
import { assemble } from "../../src/abi/bpf-assembler.ts";
import { call, exit, loadMap, loadMapValue, mov } from "../../src/abi/bpf-instructions.ts";
import { withCleanup } from "../../src/common/cleanup.ts";
import { BpfMap, loadProgram, u32Bytes } from "../../src/sys/kernel/bpf.ts";
import { possibleCpuCount } from "../../src/sys/kernel/cpus.ts";
import { syscall } from "../../src/sys/ffi.ts";
import { MemoryMap, pageSize } from "../../src/sys/memory-map.ts";

const BPF_PROG_TEST_RUN = 10;
const RECORD_HEADER = 8;
const cpus = possibleCpuCount();

/** Hexadecimal, without the zeros at its end. */
const hexOf = (bytes) => bytes.toString("hex").replace(/(00)+$/, "");
const bytesOf = (hex = "", size) => Buffer.concat([Buffer.from(hex, "hex")], size);
const piecesOf = (bytes, size) =>
  Array.from({ length: bytes.length / size }, (_, i) => hexOf(bytes.subarray(i * size, (i + 1) * size)));
const joined = (pieces, count, size) =>
  Buffer.concat(Array.from({ length: count }, (_, i) => bytesOf(pieces[i], size)));
const mapped = (cleanup, map, size, options) => Buffer.from(cleanup.own(new MemoryMap(map.fd, size, options)).memory);
const programOf = (listing) =>
  loadProgram("fixture", { type: "RAW_TRACEPOINT" }, assemble([listing, mov("r0", 0), exit()]));

function contentOf(path, map, { type, keySize, valueSize, entries }, cleanup) {
  if (type === "ARRAY") {
    const bytes = mapped(cleanup, map, entries * valueSize);
    if (basename(path) !== "cells") return { bytes: hexOf(bytes) };
    const stripes = piecesOf(bytes, bytes.length / (cpus + 1));
    return { entries: entries / (cpus + 1), global: stripes.pop(), stripes };
  }
  if (type === "PERCPU_HASH") {
    const [{ keys, values, count }] = map.batches(keySize, valueSize * cpus);
    const shares = piecesOf(values.subarray(0, count * valueSize * cpus), valueSize);
    return {
      keys: piecesOf(keys.subarray(0, count * keySize), keySize).map((key) => [key, ...shares.splice(0, cpus)]),
    };
  }
  if (type === "ARRAY_OF_MAPS") {
    const id = Buffer.alloc(4);
    map.lookup(u32Bytes(0), id);
    const first = cleanup.own(BpfMap.open(join(path, "../bank-0")));
    return { inner: first.info(mapInfo).id === id.readUInt32LE() ? "bank-0" : "bank-1" };
  }
  if (type !== "RINGBUF") return {};
  const page = pageSize();
  const ring = mapped(cleanup, map, page + entries, { offset: page, writable: false });
  const [consumed, produced] = [mapped(cleanup, map, page), ring].map((bytes) => bytes.readUInt32LE());
  const recordSize = ring.readUInt32LE(page);
  const queued = piecesOf(ring.subarray(page + consumed, page + produced), RECORD_HEADER + recordSize);
  return { recordSize, consumed, queued: queued.map((hex) => hex.slice(2 * RECORD_HEADER)) };
}

/** By path under `root`. No ring may have wrapped. */
export const dumpPins = (root) =>
  withCleanup((cleanup) => {
    const pins = {};
    for (const entry of readdirSync(root, { recursive: true, withFileTypes: true })) {
      const path = join(entry.parentPath, entry.name);
      if (entry.isDirectory() || entry.name.startsWith("link-")) continue;
      pins[relative(root, path)] = { type: "program" };
      if (entry.name.startsWith("program-")) continue;
      const map = cleanup.own(BpfMap.open(path));
      const { type: number, key_size: keySize, value_size: valueSize, max_entries: entries } = map.info(mapInfo);
      const spec = { type: Object.keys(MapType).find((name) => MapType[name] === number), keySize, valueSize, entries };
      pins[relative(root, path)] = { ...spec, ...contentOf(path, map, spec, cleanup) };
    }
    return pins;
  });

/** Only a program can write to a ring. */
function fillRing(ring, { recordSize, consumed, queued }, cleanup) {
  const source = cleanup.own(BpfMap.create({ type: "ARRAY", name: "fixture", valueSize: recordSize, entries: 1 }));
  const output = [loadMap("r1", ring), loadMapValue("r2", source), mov("r3", recordSize), mov("r4", 0)];
  const attr = bytesOf(hexOf(u32Bytes(cleanup.own(programOf([output, call("ringbuf_output")])).fd)), 80);
  for (const record of [...Array(consumed / (RECORD_HEADER + recordSize)), ...queued]) {
    source.update(u32Bytes(0), bytesOf(record, recordSize));
    syscall("bpf", BPF_PROG_TEST_RUN, attr, attr.length);
  }
  mapped(cleanup, ring, pageSize()).writeUInt32LE(consumed);
}

function objectOf(path, pin, cleanup) {
  const { type, keySize, valueSize, stripes } = pin;
  if (type === "program") return cleanup.own(programOf([]));
  if (type === "TASK_STORAGE") return cleanup.own(BpfMap.taskStorage("fixture", valueSize));
  const entries = pin.entries * (stripes ? cpus + 1 : 1);
  const inner = pin.inner && cleanup.own(BpfMap.open(join(path, "..", pin.inner)));
  const map = cleanup.own(BpfMap.create({ ...pin, name: "fixture", entries, inner, mmapable: type === "ARRAY" }));
  if (inner) map.update(u32Bytes(0), u32Bytes(inner.fd));
  if (type === "RINGBUF") fillRing(map, pin, cleanup);
  for (const [key, ...shares] of pin.keys ?? []) map.update(bytesOf(key, keySize), joined(shares, cpus, valueSize));
  if (type === "ARRAY") {
    const pieces = stripes ? Object.assign(stripes.slice(), { [cpus]: pin.global }) : [pin.bytes];
    joined(pieces, stripes ? cpus + 1 : 1, pin.entries * valueSize).copy(mapped(cleanup, map, entries * valueSize));
  }
  return map;
}

/** `root` is in a bpffs. */
export const restorePins = (root, pins) =>
  withCleanup((cleanup) => {
    // The banks sort before their selector.
    for (const name of Object.keys(pins).sort()) {
      const path = join(root, name);
      mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      objectOf(path, pins[name], cleanup).pin(path);
    }
  });
