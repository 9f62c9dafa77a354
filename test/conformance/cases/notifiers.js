import { expect } from "vitest";

export const notifierCases = {
  async "notifier: captures"(subject) {
    const target = await subject.target();
    const rule = ["-e", "syscall:write", "--filter", "fd == 101", "--capture", "count,comm,pid", "--token", 7];
    await subject.create("notifier", "sizes", [...rule, ...target.scope]);
    await target.perform("writes");
    const hits = [100, 100, 100, 100, 100, 4096, 4096, 4096].map((count) => ({
      type: "hit",
      notifier: "sizes",
      token: "7",
      captures: { count, comm: "known", pid: target.pid },
    }));
    expect(await subject.drain("sizes")).toMatchObject([...hits, { type: "summary", delivered: 8, lost: 0 }]);
  },

  async "notifier: hits are delivered or lost"(subject) {
    const target = await subject.target();
    await subject.create("counter", "lost", ["--size", 8]);
    const losses = ["--buffer-size", 4096, "--error-counter", "lost", "--error-counter-index", 7];
    await subject.create("notifier", "flood", ["-e", "syscall:getppid", ...losses, ...target.scope]);
    for (let round = 0; round < 8; round++) await target.perform("threads");
    const records = await subject.drain("flood");
    const { delivered, lost } = records.at(-1);
    expect(records.filter(({ type }) => type === "hit")).toHaveLength(delivered);
    expect(delivered + lost).toBe(4000);
    expect((await subject.read("aggregate", "lost", ["--index", 7])).total).toBe(lost);
  },
};
