/** Entries and returns, by language and linker, stripped and not. */
import { expect } from "vitest";
import { checkout, kernelTest } from "../support/index.js";
import { codesOf, shell, source } from "./support.js";

const linkers = ["bfd", "gold", "lld", "mold"];
const withDebugLink =
  "objcopy --only-keep-debug app app.debug && objcopy -S --add-gnu-debuglink=app.debug app stripped";
const go = (flags, linking = "") => {
  const build = (name, strip) =>
    `go build -buildvcs=false ${flags} -ldflags '${linking} ${strip}' -o "$OLDPWD/${name}"`;
  return `cd ${source("go")} && export GOCACHE=${checkout}/build/go-cache && ${build("app", "")} && ${build("stripped", "-s -w")}`;
};
const native = (compilers, file) =>
  linkers.map((linker, i) => [
    `${compilers[i % 2]} and ${linker}`,
    `${compilers[i % 2]} -O2 -rdynamic -fuse-ld=${linker} ${source(file)} -o app && strip -o stripped app`,
  ]);

/** By function: its calls, and its returns. */
const languages = {
  C: {
    builds: [
      ...native(["gcc", "clang"], "matrix.c"),
      ["gcc for i386", `gcc -m32 -O2 -rdynamic ${source("matrix.c")} -o app && strip -o stripped app`],
    ],
    truth: { leaf: [250, 250], tail: [100, 100], indirect: [100, 100], deep: [300, 300] },
  },
  "C++": {
    builds: native(["g++", "clang++"], "matrix.cpp"),
    truth: { throws: [100, 90], unwinds: [100, 90], catches: [100, 100] },
  },
  Rust: {
    builds: linkers.map((linker) => [
      linker,
      `rustc -O -C link-arg=-fuse-ld=${linker} ${source("matrix.rs")} -o app && ${withDebugLink}`,
    ]),
    prefix: "matrix::",
    truth: { panics: [100, 90], deep: [300, 300] },
  },
  Go: {
    builds: [
      ["its own linker", go("")],
      ["lld", go("", "-linkmode=external -extldflags=-fuse-ld=lld")],
    ],
    prefix: "main.",
    truth: { panics: [100, 90], recovers: [100, 100], deep: [1200, 1200] },
  },
};

for (const [language, { builds, prefix = "", truth }] of process.arch === "x64" ? Object.entries(languages) : []) {
  for (const [tools, build] of builds) {
    kernelTest(`${language} with ${tools} gives each function's true calls and returns`, async (box) => {
      await shell(box, build);
      for (const file of ["./app", "./stripped"]) {
        const probes = Object.keys(truth).flatMap((name) =>
          ["uprobe", "uretprobe"].map((kind) => `${kind}:${file}:${prefix}m_${name}`),
        );
        const result = await box.json(["run", ...probes.flatMap((probe) => ["-e", probe]), "--", file]);
        const valueOf = (probe) => result.rows.find(({ key }) => key.event.startsWith(probe))?.value;
        expect([file, probes.map(valueOf), codesOf(result)]).toEqual([file, Object.values(truth).flat(), []]);
      }
      const returns = Object.keys(truth).flatMap((name) => ["-e", `uretprobe:./app:${prefix}m_${name}`]);
      const timed = await box.json(["run", ...returns, "--filter", "duration > 0", "--", "./app"]);
      expect([timed.total, codesOf(timed)]).toEqual([Object.values(truth).reduce((sum, [, n]) => sum + n, 0), []]);
    });
  }
}

for (const [cpu, env] of Object.entries({
  "this CPU": {},
  "a CPU without AVX": { GLIBC_TUNABLES: "glibc.cpu.hwcaps=-AVX2,-AVX512F,-AVX512VL,-AVX_Fast_Unaligned_Load" },
})) {
  kernelTest(`strlen and memcpy count in a C library without debug symbols, on ${cpu}`, async (box, context) => {
    if (process.arch !== "x64") context.skip("IFUNCs are followed on x86-64");
    const copy = "objcopy -R .gnu_debuglink -R .note.gnu.build-id $(cc -print-file-name=libc.so.6) libc.so.6";
    await shell(box, `${copy} && cc -O2 ${source("strings.c")} -Wl,-rpath,${box.dir} -o app`);
    const probes = ["uprobe:libc:strlen", "uretprobe:libc:strlen", "uprobe:libc:memcpy", "uretprobe:libc:memcpy"];
    const totals = async (calls) => {
      const { rows, exact } = await box.json(
        ["run", ...probes.flatMap((probe) => ["-e", probe]), "--", "./app", calls],
        { env },
      );
      expect(exact).toBe(true);
      return probes.map((probe) => rows.find(({ key }) => key.event === probe)?.value ?? 0);
    };
    const [before, after] = [await totals(0), await totals(100)];
    expect(after.map((value, i) => value - before[i])).toEqual([100, 100, 100, 100]);
  });
}
