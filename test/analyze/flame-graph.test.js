import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { expect, onTestFinished } from "vitest";
import { cliTest } from "../support/index.js";
import { compiled, functionsProgram } from "../symbols/support.js";
import { analyze, recordProfile } from "./support.js";

const MARKUP = "</script><img src=x onerror=alert(1)><!--$&";

function profileIn(box) {
  recordProfile(box.path("p"), ({ writer, load, sample }) => {
    const [main, plain, split] = ["main", "plain", "split"].map(load(1, functionsProgram(), 0x555500000000));
    const query = load(1, compiled("names.cpp"), 0x7f0000000000)("_ZN2db5queryEPc");
    writer.note({ kind: "name", pid: 1, name: Buffer.from(MARKUP) });
    sample({ pc: plain, callers: [main + 1], times: 60 });
    sample({ pc: query, callers: [split + 1, main + 1], times: 10 });
    sample({ pc: split, callers: [split + 1, main + 1], times: 10 });
  });
}

async function openPage(path) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((directory) => join(directory, "chromium"))
    .find(existsSync);
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  onTestFinished(() => browser.close());
  const page = await browser.newPage({ viewport: { width: 1000, height: 500 } });
  const surprises = [];
  page.on("pageerror", (error) => surprises.push(error.message));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("dialog", (dialog) => surprises.push(dialog.message()));
  page.on("request", (request) => request.isNavigationRequest() || surprises.push(request.url()));
  await page.goto(pathToFileURL(path).href);
  return { page, surprises };
}

cliTest(
  "the page zooms and searches, loads nothing, and shows names as text",
  { programs: ["chromium"] },
  async (box) => {
    profileIn(box);
    expect(await box.ok(analyze("--flamegraph", "p.html", "p"))).toMatchObject({
      stdout: "",
      stderr: expect.stringContaining("80 samples"),
    });
    expect(readFileSync(box.path("p.html"), "utf8")).toMatch(
      /d3-flame-graph\s+Apache License[^]*d3-selection\s+Copyright/,
    );
    const { page, surprises } = await openPage(box.path("p.html"));
    const frame = (name) => page.locator(`g[name="${name}"] rect`).first();
    const widthOf = async (name) => Number(await frame(name).getAttribute("width"));
    const expectShare = (name, share) =>
      expect.poll(async () => (await widthOf(name)) / (await widthOf("all")), { timeout: 20_000 }).toBeCloseTo(share);

    await expectShare("plain", 0.75);
    await expectShare("db::query(char*)", 0.125);
    await page.locator(".d3-flame-graph-label", { hasText: MARKUP }).waitFor();
    expect(await page.locator("img").count()).toBe(0);

    await frame("plain").hover();
    expect(await page.textContent("#details")).toBe("plain (60 samples, 75.00%)");

    const fills = () => Promise.all(["db::query(char*)", "plain"].map((name) => frame(name).getAttribute("fill")));
    const [queryFill, plainFill] = await fills();
    await page.fill("#search", "QUERY(char*");
    expect(await page.textContent("#matches")).toBe("Matched 10 samples, 12.50%");
    expect(await fills()).toEqual([expect.not.stringContaining(queryFill), plainFill]);
    await page.fill("#search", "split");
    expect(await page.textContent("#matches")).toBe("Matched 20 samples, 25.00%");

    await frame("split").click();
    await expectShare("db::query(char*)", 0.5);
    expect(await page.locator('g[name="plain"]').count()).toBe(0);
    await page.click("#reset");
    await expectShare("plain", 0.75);
    expect(surprises).toEqual([]);
  },
);

cliTest("the page never replaces the profile, and a failure leaves an earlier page alone", async (box) => {
  profileIn(box);
  writeFileSync(box.path("p.html"), "earlier");
  const before = ["p", "p.meta", "p.html"].map((name) => readFileSync(box.path(name)));
  expect((await box.error(analyze("--flamegraph", "./p", "p"))).code).toBe("USAGE");
  expect((await box.error(analyze("--flamegraph", "p.meta", "p"))).code).toBe("USAGE");
  expect((await box.error(analyze("--flamegraph", "/dev/full", "p"))).message).toContain("no space");
  expect((await box.sh("trap '' XFSZ; ulimit -f 8; hitctl tprof analyze --flamegraph p.html p")).stderr).toContain(
    "too large",
  );
  expect(["p", "p.meta", "p.html"].map((name) => readFileSync(box.path(name)))).toEqual(before);
  expect(readdirSync(box.dir).sort()).toEqual(["p", "p.html", "p.meta"]);
});
