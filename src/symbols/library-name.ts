/** Which files a probe's short name stands for. */

/** What may follow a library's name: a version, or the hash that a Python wheel adds to its own copy. */
const TAG = /-(?:[\d.]+|[0-9a-f]{8}(?:\.[\d.]+)?)(?=\.so(?:\.|$))/;
const VERSION = /^(\.\d+)*$/;
const EXTENSION = /\.so(?:\.|$)/;

export const isLibraryName = (name: string): boolean => name.startsWith("lib") || EXTENSION.test(name);

function isSpeltBy(name: string, file: string): boolean {
  if (!file.startsWith(name)) return false;
  return (EXTENSION.test(name) ? VERSION : /^\.so(\.\d+)*$/).test(file.slice(name.length));
}

/** `libz` and `libz.so` both stand for libz.so.1 and libz-1a2b3c4d.so.1, and `libpython3.11` for libpython3.11.so.1.0. */
export const standsFor = (name: string, file: string): boolean =>
  isSpeltBy(name, file) || (file.includes("-") && isSpeltBy(name, file.replace(TAG, "")));

/** Whether a file is a program or a library by one of these names. `python3` stands for python3.12 too. */
export const isNamesake = (names: readonly string[], file: string): boolean =>
  names.some((name) => (file.startsWith(name) && VERSION.test(file.slice(name.length))) || standsFor(name, file));

/** Every namesake's name is this, alone or with a dot or a dash after it. */
export const stemOf = (name: string): string => name.split(EXTENSION)[0] ?? name;
