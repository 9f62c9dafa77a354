import { copyFileSync, mkdirSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { afterEach, describe, expect, test, vi } from "vitest";
import { parseProbe } from "../../src/query/probe.ts";
import { listUserProbe } from "../../src/symbols/user-probes.ts";
import { sandbox } from "../support/index.js";
import {
  compiled,
  failureOf,
  functionsProgram,
  namesOf,
  offsetsOf,
  resolve,
  tool,
  versionedLibrary,
} from "./support.js";

const offsets = (text) => resolve(text).sites.map(({ offset }) => offset);
const refusal = (text) => failureOf(() => resolve(text));

afterEach(() => vi.unstubAllEnvs());

describe("functions", () => {
  const app = functionsProgram();

  test.each(["-pie", "-no-pie"])("have objdump's file offsets with %s", (flag) => {
    const program = functionsProgram(flag);
    expect(offsets(`uprobe:${program}:plain`)).toEqual(offsetsOf(program, "plain"));
  });

  test("are named after the path as typed", () => {
    expect(resolve("uretprobe:./functions:pla?n", dirname(app))).toMatchObject({
      path: realpathSync(app),
      sites: [{ name: "uretprobe:./functions:plain", shortName: "plain", provider: "uretprobe" }],
      notices: [],
    });
  });

  test("at one address are one site, under the name that was asked for or else the plainest", () => {
    expect(namesOf(`uprobe:${app}:__original`)).toEqual(["__original"]);
    expect(namesOf(`uprobe:${app}:*`).filter((name) => /alias|original/.test(name))).toEqual(["alias"]);
  });

  test("that are static and share a name each get a site", () => {
    expect(offsets(`uprobe:${app}:namesake`)).toEqual(offsetsOf(app, "namesake"));
    expect(namesOf(`uprobe:${app}:namesake`)).toEqual(["namesake", "namesake"]);
  });

  test("include their clones but not their pieces", () => {
    expect(namesOf(`uprobe:${app}:cloned`)).toEqual(["cloned", "cloned"]);
    expect(namesOf(`uprobe:${app}:cloned.constprop.0.isra.0`)).toEqual(["cloned.constprop.0.isra.0"]);
    expect(offsets(`uprobe:${app}:split*`)).toEqual(offsetsOf(app, "split"));
  });

  test("with a piece split off count as inlined, unless debug information says otherwise", () => {
    const doubts = (program) => resolve(`uprobe:${program}:split`).caveats.map(({ code }) => code);
    expect([doubts(functionsProgram("-g0")), doubts(app)]).toEqual([["inlined"], []]);
  });

  test.skipIf(process.arch !== "x64")("that an IFUNC chooses stand for it", () => {
    expect(offsets(`uprobe:${app}:indirect`)).toEqual(offsetsOf(app, "implementation"));
  });

  test.each([
    ["uprobe", "split.cold", "split off"],
    ["uprobe", "inlined", "split off"],
    ["uretprobe", "_start", "crash"],
  ])("%s on %s is refused with the reason, and left out of a glob with a notice", (kind, name, reason) => {
    expect(refusal(`${kind}:${app}:${name}`)).toMatchObject({
      code: "UNSUPPORTED",
      message: expect.stringContaining(reason),
    });
    expect(namesOf(`${kind}:${app}:*`)).not.toContain(name);
    expect(resolve(`${kind}:${app}:*`).notices).toContainEqual(expect.stringContaining(reason));
  });

  test.each(["getenv", "getenv@plt"])("%s points to the library that defines it", (name) => {
    expect(refusal(`uprobe:${app}:${name}`)).toMatchObject({
      code: "NO_SUCH_PROBE",
      hint: `use 'uprobe:${resolve("uprobe:libc:getenv").path}:getenv'`,
    });
  });

  test("a miss suggests near names, and says so if the name is data", () => {
    expect(refusal(`uprobe:${app}:plaim`)).toMatchObject({
      code: "NO_SUCH_PROBE",
      hint: expect.stringContaining(`${app}:plain?`),
    });
    expect(refusal(`uprobe:${app}:sink`).message).toContain("is not a function");
  });

  test("a listing has no sites in place of an error", () => {
    const listed = (name) => listUserProbe(parseProbe(`uprobe:${app}:${name}`), { directory: "/" });
    expect(listed("nothing")).toMatchObject([{ sites: [], notices: [] }]);
    expect(listed("split.cold")).toMatchObject([{ sites: [], notices: [expect.stringContaining("split off")] }]);
  });
});

test.each([
  ["db::query", ["db::query(char*)", "db::query(char**)", "db::query(int)"]],
  ["db::query(int)", ["db::query(int)"]],
  ["db::query(char*)", ["db::query(char*)"]],
  ["db::query(c*)", ["db::query(char*)", "db::query(char**)"]],
  ["_ZN2db5queryEi", ["db::query(int)"]],
  ["*query*", ["db::query(char*)", "db::query(char**)", "db::query(int)"]],
  ["db::largest", ["db::largest<int>(int)"]],
  ["db::largest<int>", ["db::largest<int>(int)"]],
  ["db::Table::size()", ["db::Table::size() const"]],
  ["db::Table::operator()", ["db::Table::operator()(int)"]],
  ["db::Table::~Table", ["db::Table::~Table()", "db::Table::~Table() [deleting]"]],
  ["db::Table::~Table()", ["db::Table::~Table()"]],
])("the C++ name %s matches %j", (pattern, names) => {
  expect(namesOf(`uprobe:${compiled("names.cpp")}:${pattern}`)).toEqual(names);
});

test("a C++ glob takes a whole namespace, and each name that it gives selects just that function", () => {
  const { sites } = resolve(`uprobe:${compiled("names.cpp")}:db::*`);
  expect(sites).toHaveLength(8);
  for (const site of sites) expect(resolve(site.name).sites).toEqual([site]);
});

test("every version of a symbol is counted, and one can be named", () => {
  const box = sandbox();
  const library = versionedLibrary();
  tool("strip", "-o", box.path("stripped.so"), library);
  for (const path of [library, box.path("stripped.so")]) {
    const [old, current] = resolve(`uprobe:${path}:parse`).sites;
    expect([old.shortName, current.shortName]).toEqual(["parse@V1", "parse"]);
    expect([...offsets(`uprobe:${path}:parse@V1`), ...offsets(`uprobe:${path}:parse@@V2`)]).toEqual([
      old.offset,
      current.offset,
    ]);
  }
});

test.skipIf(process.arch !== "x64")("Go functions are probed after their stack check", () => {
  const program = compiled("go-shaped.c");
  const past = (name) => offsets(`uprobe:${program}:${name}`)[0] - offsetsOf(program, name)[0];
  expect(["main.small", "main.large", "main.cold"].map(past)).toEqual([6, 18, 0]);
  expect(resolve(`uprobe:${program}:main.small`).sites[0].arguments[1].location.register).toBe("rbx");
});

describe("a separate debug file", () => {
  function stripped(box, program, debugPath, ...flags) {
    mkdirSync(dirname(debugPath), { recursive: true });
    tool("objcopy", "--only-keep-debug", program, debugPath);
    tool("objcopy", "--strip-all", ...flags, program, box.path("app"));
    return `uprobe:${box.path("app")}:plain`;
  }

  test("is found by build id", () => {
    const box = sandbox();
    const program = functionsProgram();
    const [, head, rest] = /Build ID: (..)(\w+)/.exec(tool("readelf", "-n", program));
    const probe = stripped(box, program, box.path("debug/.build-id", head, `${rest}.debug`));
    expect(refusal(probe).message).toContain("which is stripped");
    vi.stubEnv("HITCTL_DEBUG_PATH", box.path("debug"));
    expect(offsets(probe)).toEqual(offsetsOf(program, "plain"));
  });

  test.each(["sha1", "none"])("is found by its link with the build id %s, unless it is of another build", (buildId) => {
    const box = sandbox();
    const program = functionsProgram(`-Wl,--build-id=${buildId}`);
    const debugPath = box.path(".debug/app.debug");
    const probe = stripped(box, program, debugPath, `--add-gnu-debuglink=${debugPath}`);
    expect(offsets(probe)).toEqual(offsetsOf(program, "plain"));
    expect(refusal(`uprobe:${debugPath}:plain`).message).toContain("is a debug file");
    tool("objcopy", "--only-keep-debug", functionsProgram("-no-pie"), debugPath);
    expect(refusal(probe).code).toBe("NO_SUCH_PROBE");
  });
});

describe("a bare name", () => {
  test.each(["libc", "libc.so", "libc.so.6"])("%s is the library that programs load", (name) => {
    const [, loaded] = /libc\.so\.6 => (\S+)/.exec(tool("ldd", functionsProgram()));
    expect(resolve(`uprobe:${name}:malloc`)).toMatchObject({
      path: realpathSync(loaded),
      sites: [{ name: `uprobe:${name}:malloc` }],
    });
  });

  test("is a program on PATH, or a file in the directory", () => {
    const program = functionsProgram();
    expect(refusal("uprobe:functions:plain").code).toBe("NO_SUCH_FILE");
    expect(resolve("uprobe:functions:plain", dirname(program)).path).toBe(realpathSync(program));
    vi.stubEnv("PATH", `/nowhere:${dirname(program)}`);
    expect(resolve("uprobe:functions:plain").path).toBe(realpathSync(program));
  });

  test("is a library on LD_LIBRARY_PATH, and is refused if it stands for two", () => {
    const box = sandbox();
    copyFileSync(versionedLibrary(), box.path("libparse.so.1.0"));
    symlinkSync("libparse.so.1.0", box.path("libparse.so.1"));
    vi.stubEnv("LD_LIBRARY_PATH", box.dir);
    expect(resolve("uprobe:libparse:parse").path).toBe(box.path("libparse.so.1.0"));
    copyFileSync(versionedLibrary(), box.path("libparse.so.2"));
    expect(refusal("uprobe:libparse:parse")).toMatchObject({
      code: "BAD_PROBE",
      message: expect.stringContaining("libparse.so.2"),
    });
    expect(resolve("uprobe:libparse.so.2:parse").path).toBe(box.path("libparse.so.2"));
  });
});

test("what is no program is refused at once", () => {
  const box = sandbox();
  writeFileSync(box.path("script"), "#!/bin/sh\necho a script that is long enough\n");
  writeFileSync(box.path("empty"), "");
  tool("mkfifo", box.path("fifo"));
  const paths = [
    box.path("script"),
    box.path("empty"),
    box.path("fifo"),
    box.dir,
    "/dev/zero",
    compiled("other-unit.c", "-c"),
  ];
  expect(paths.map((path) => refusal(`uprobe:${path}:main`).code)).toEqual(paths.map(() => "BAD_BINARY"));
  expect(refusal("uprobe:./missing:main")).toMatchObject({ code: "NO_SUCH_FILE", message: "./missing does not exist" });
  expect(refusal("uprobe:c:malloc").hint).toContain("did you mean libc?");
});
