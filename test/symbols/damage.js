/** Seeded damage to the sections of a real file. */
import { readFileSync } from "node:fs";
import fc from "fast-check";
import { HitctlError } from "../../src/common/errors.ts";
import { ElfFile } from "../../src/symbols/elf.ts";

export const fuzzRuns = (runs) => ({ seed: 15, numRuns: Number(process.env.HITCTL_TEST_FUZZ_RUNS ?? runs) });

/** Headers are small and matter most, so half the places are near a section's start. */
const placeIn = ({ offset, size }) =>
  fc.oneof(fc.nat(Math.min(size, 96) - 1), fc.noBias(fc.nat(size - 1))).map((at) => offset + at);

/**
 * Calls `read` on copies of the file in which the sections that match `names` are overwritten in places or cut short.
 * Returns the outcomes: what `read` returned, and the codes of errors. Any other exception fails the test.
 */
export function outcomesOfDamage(path, names, runs, read) {
  const whole = readFileSync(path);
  const { sections, header, layouts } = ElfFile.fromBuffer(path, whole);
  const section = fc.constantFrom(...sections.filter(({ name, size }) => size > 0 && names.test(name)));
  const byte = fc.oneof(fc.noBias(fc.nat(255)), fc.constantFrom(0, 0x7f, 0x80, 0xff));
  const overwrite = section.chain((chosen) =>
    fc.tuple(placeIn(chosen), byte, fc.constantFrom(1, 1, 2, 4, 8, 64)).map(([at, value, length]) => ({
      at,
      bytes: Buffer.alloc(Math.min(length, chosen.offset + chosen.size - at), value),
    })),
  );
  const cut = section.chain((chosen) =>
    placeIn(chosen).map((end) => ({
      at: header.shoff + chosen.index * header.shentsize + layouts.section.offsets.size,
      bytes: Buffer.from(Uint32Array.of(end - chosen.offset).buffer),
    })),
  );
  const edits = fc.array(fc.oneof({ arbitrary: overwrite, weight: 7 }, cut), { minLength: 1, maxLength: 3 });
  const outcomes = new Set();
  const survives = fc.property(edits, (chosen) => {
    const damaged = Buffer.from(whole);
    for (const { at, bytes } of chosen) bytes.copy(damaged, at);
    try {
      outcomes.add(read(ElfFile.fromBuffer(path, damaged)));
    } catch (error) {
      if (!(error instanceof HitctlError)) throw error;
      outcomes.add(error.code);
    }
  });
  fc.assert(survives, fuzzRuns(runs));
  return [...outcomes].sort();
}
