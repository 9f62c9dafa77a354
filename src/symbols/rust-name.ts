/** The ways to write a Rust function, so that one probe finds it under either of rustc's manglings. */

export const isRustSymbol = (symbol: string): boolean => /^_R|^_ZN.*17h[0-9a-f]{16}E$/.test(symbol);

/** A v0 name of a method that a type takes from its trait, and does not define itself. */
const PROVIDED_METHOD = /^_R(?:I|N[a-zA-Z])*Y/;

/** Drops each `<..>` that follows a name. One that opens a path, as in `<T as Trait>::f`, stays. */
function withoutGenerics(name: string): string {
  let [kept, depth] = ["", 0];
  for (const token of name.split(/(->|(?:::)?<(?:impl )?|>)/)) {
    const opens = token.includes("<");
    if (depth > 0) depth += opens ? 1 : token === ">" ? -1 : 0;
    else if (token === "::<" || (token === "<" && /[\p{L}\p{N}_]/u.test(kept.slice(-1)))) depth = 1;
    else kept += token;
  }
  return kept;
}

/** `<db::Conn>::ping` in v0, and `net::<impl db::Conn>::ping` in the older mangling, are `db::Conn::ping`. */
const asCalled = (name: string): string => name.replace(/^(?:<|[^<]*<impl )([^<> &*[(:]+::[^<> ]+)>::/, "$1::");

/** The older mangling does not number closures. */
const withPlainClosures = (name: string): string => name.replace(/\{closure#\d+\}/g, "{{closure}}");

/** From the longest to the shortest: `<db::Pool<u8>>::get::<u32>` is also `db::Pool<u8>::get` and `db::Pool::get`. */
export function rustSpellings(symbol: string, name: string): string[] {
  const typed = name.replace(/^<([^<> &*[(:]+::[^<> ]+<.*?>)>::/, "$1::").replace(/::<(?!impl )/g, "<");
  const bare = withoutGenerics(name);
  const plain = withPlainClosures(bare);
  const inTrait = PROVIDED_METHOD.test(symbol) ? [plain.replace(/^<.* as ([^<> ]+)>::/, "$1::")] : [];
  return [typed, typed.replace(/(?<=\w)<[^<>]*>$/, ""), asCalled(bare), ...inTrait, asCalled(plain)];
}

/** The older mangling writes `Pool<T>` for every instance, so that stands for them all in v0 too. */
export const withoutTypeParameters = (pattern: string): string =>
  pattern.replace(/(?<=\w)<[A-Z]\w*(?:, ?[A-Z]\w*)*>/g, "");
