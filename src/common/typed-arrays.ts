export type Integers = Uint8Array | Uint32Array | BigUint64Array | BigInt64Array;

/**
 * `array`, or a copy of it with room for `length` items. The part that is never written takes no memory, so it grows in
 * large steps, which leave few old copies to be collected.
 */
export function withRoom<T extends Integers>(array: T, length: number): T {
  if (length <= array.length) return array;
  let room = Math.max(array.length, 16);
  while (room < length) room *= 4;
  const larger = new (array.constructor as new (length: number) => T)(room);
  new Uint8Array(larger.buffer).set(new Uint8Array(array.buffer));
  return larger;
}

/** Fills `target` with the items of `source` at `places`. Those past its end are left as they are. */
export function gather<T extends Integers>(source: T, places: Uint32Array, target: T): T {
  const { length } = source;
  for (let i = 0; i < places.length; i++) {
    const place = places[i] as number;
    if (place < length) target[i] = source[place] as T[number];
  }
  return target;
}
