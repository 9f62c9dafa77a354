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
};
