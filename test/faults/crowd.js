import { expect } from "vitest";
import { isThorough } from "../support/index.js";
import { FAULT_TIMEOUT_MS, objectsInBackend, totalOf } from "./subjects.js";

/** `size` commands at once on one state directory. */
export function crowdTests(subject, usually = {}) {
  const { size = 32 } = isThorough ? {} : usually;
  const { backend } = subject;
  const together = (count, action) => Promise.all(Array.from({ length: count }, (_, i) => action(i)));

  const title = `${backend}: ${size} commands at once create, reset and destroy, and no hit is lost`;
  subject.test(title, { timeout: FAULT_TIMEOUT_MS }, async (box) => {
    const target = await subject.target(box);
    const create = (name) => box.run(["counter", "create", name, "--backend", backend, ...target.rule, "--json"]);

    const first = await together(size / 2, (i) => create(i % 2 ? "shared" : `own-${i / 2}`));
    const refusals = first.filter(({ status }) => status !== 0).map(({ stderr }) => /"code":"(\w+)"/.exec(stderr)?.[1]);
    expect(refusals).toEqual(Array(size / 4 - 1).fill("NAME_IN_USE"));
    expect(first.filter(({ stderr }) => stderr.includes("started the holder"))).toHaveLength(backend === "bpf" ? 0 : 1);

    let hits = 0;
    let isFlooding = true;
    const flood = (async () => {
      for (; isFlooding; hits += 50) await Promise.all([target.hit(50), new Promise((wake) => setTimeout(wake, 2))]);
    })();
    const taken = await together(size, async (i) => {
      if (i % 2) return totalOf(box, "shared", "--reset");
      if (i % 4) await box.ok(["counter", "destroy", `own-${(i - 2) / 4}`]);
      else expect(await create(`late-${i}`)).toMatchObject({ status: 0 });
      return 0;
    }).finally(() => (isFlooding = false));
    await flood;
    expect(taken.reduce((sum, total) => sum + total, await totalOf(box, "shared"))).toBe(hits);
    expect(await objectsInBackend(box, subject)).toBe(size / 4 + 1);
    expect((await box.json(["counter", "destroy", "--all"])).destroyed).toHaveLength(size / 4 + 1);
    expect(await objectsInBackend(box, subject)).toBe(0);
  });
}
