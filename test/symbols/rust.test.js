import { expect } from "vitest";
import { kernelTest } from "../support/index.js";
import { namesOf, source, tool } from "./support.js";

/** How many functions each name stands for. Each is called ten times. */
const instances = {
  "app::db::query": 2,
  "app::db::Conn::ping": 1,
  "app::db::Conn::send": 1,
  "app::db::Pool::get": 2,
  "app::db::Pool<T>::get": 2,
  "app::db::Close::close": 1,
  "<app::db::Pool<T> as core::clone::Clone>::clone": 1,
  "app::main::{{closure}}": 1,
  "app::db::Conn::*": 2,
  "app::db::*": 7,
};

for (const mangling of ["legacy", "v0"]) {
  kernelTest(`Rust functions have the same names in the ${mangling} mangling`, { programs: ["rustc"] }, async (box) => {
    const app = box.path("app");
    // Some releases let only unstable builds choose the older mangling, and older ones have no stable black_box.
    const flags = ["-Zunstable-options", "-Zcrate-attr=feature(bench_black_box)", "-Awarnings", "--crate-name=app"];
    const choice = `-Csymbol-mangling-version=${mangling}`;
    tool("env", "RUSTC_BOOTSTRAP=1", "rustc", ...flags, choice, "-o", app, source("manglings.rs"));

    const found = Object.keys(instances).map((name) => [name, namesOf(`uprobe:${app}:${name}`).length]);
    expect(Object.fromEntries(found)).toEqual(instances);
    expect(await box.json(["run", "-e", `uprobe:${app}:app::db::*`, "--", app])).toMatchObject({ total: 70 });
    if (mangling === "legacy") return;
    for (const name of ["app::db::query::<u32>", "app::db::query<u32>"]) {
      expect(namesOf(`uprobe:${app}:${name}`)).toEqual(["app::db::query::<u32>"]);
    }
    expect(namesOf(`uprobe:${app}:app::db::Pool<u8>::get`)).toEqual(["<app::db::Pool<u8>>::get::<u32>"]);
  });
}
