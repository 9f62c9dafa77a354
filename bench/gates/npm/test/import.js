import assert from "node:assert/strict";
import { devNull } from "node:os";
import { test } from "node:test";
import { importFiles } from "../ledger.js";

test("a missing file is an error", async () => {
  await assert.rejects(importFiles(["missing.csv"], devNull), { code: "ENOENT" });
});
