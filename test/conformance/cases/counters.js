import { expect } from "vitest";
import { counts } from "../subject.js";

const getppid = ["-e", "syscall:getppid"];

export const counterCases = {
  async "counter: --pid follows new children"(subject) {
    const [target, bystander] = [await subject.target(), await subject.target()];
    await subject.create("counter", "tree", [...getppid, ...target.scope]);
    await bystander.perform("hundred");
    await target.perform("tree");
    expect((await subject.read("aggregate", "tree")).total).toBe(111);
  },

  async "counter: a histogram in two dimensions"(subject) {
    const target = await subject.target();
    const shape = ["--dimension", 2, "--dimension", "10,overflow=9"];
    const rule = ["-e", "syscall:write", "--filter", "fd >= 100", "--index", "fd & 1,log2(count)", ...target.scope];
    await subject.create("counter", "sizes", [...shape, ...rule]);
    await target.perform("writes");
    expect(counts(await subject.read("aggregate", "sizes"))).toEqual({ "0,0": 10, "1,6": 5, "1,9": 3 });
  },
};
