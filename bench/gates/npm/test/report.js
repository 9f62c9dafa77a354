import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtemp, readdir, readFile, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { importFiles, writeReport } from "../ledger.js";

test("the report has every sale", async (t) => {
  const directory = await mkdtemp(join(tmpdir(), "ledger-"));
  t.after(() => rm(directory, { recursive: true }));
  const server = createServer(async (request, response) => {
    response.end(JSON.stringify((await json(request)).map((customer) => customer.length)));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => server.close());

  const paths = (await readdir("data")).map((name) => join("data", name));
  const sales = await importFiles(paths, join(directory, "journal.txt"));
  const report = join(directory, "report.txt");
  await writeReport(sales, `http://127.0.0.1:${server.address().port}`, report);
  assert.equal((await readFile(report, "utf8")).trim().split("\n").length, 300);
});
