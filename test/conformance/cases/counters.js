import { expect } from "vitest";
import { counts } from "../subject.js";
import { firstAllowedCpu } from "./run.js";

const getppid = ["-e", "syscall:getppid"];

export const counterCases = {
  async "counter: read, reset, disable and destroy"(subject) {
    const target = await subject.target();
    await subject.create("counter", "life", [...getppid, ...target.scope]);
    await target.perform("pinned");
    const { rows } = await subject.read("read", "life");
    expect(rows).toMatchObject([{ key: { event: "syscall:getppid" }, cpu: firstAllowedCpu(), value: 100 }]);
    expect((await subject.read("aggregate", "life", ["--reset"])).total).toBe(100);
    await target.perform("threads");
    await subject.command("counter", "disable", "life");
    await target.perform("hundred");
    expect((await subject.read("aggregate", "life")).total).toBe(500);
    await subject.command("counter", "destroy", "life");
  },

  async "counter: --pid follows new children"(subject) {
    const [target, bystander] = [await subject.target(), await subject.target()];
    await subject.create("counter", "tree", [...getppid, ...target.scope]);
    await bystander.perform("hundred");
    await target.perform("tree");
    expect((await subject.read("aggregate", "tree")).total).toBe(111);
  },

  async "counter: two rules, a key template and a detach"(subject) {
    const target = await subject.target();
    const rule = [...getppid, "--key-template", "{provider_name}/{event_name}", ...target.scope];
    await subject.create("counter", "rules", [...rule, "--token", 1]);
    await subject.command("counter", "attach", "rules", ...rule, "--token", 2);
    await target.perform("hundred");
    await subject.command("counter", "detach", "rules", "--token", 1);
    await target.perform("hundred");
    expect(counts(await subject.read("aggregate", "rules"))).toEqual({ "syscall/getppid": 300 });
  },

  async "counter: --coalesce-hits"(subject) {
    const target = await subject.target();
    await subject.create("counter", "once", ["--coalesce-hits", ...getppid, ...target.scope]);
    await subject.command("counter", "attach", "once", "-e", "syscall:getpp*", ...target.scope);
    await target.perform("hundred");
    expect((await subject.read("aggregate", "once")).total).toBe(100);
  },

  async "counter: a constant index, at 32 bits"(subject) {
    const target = await subject.target();
    const rule = ["-e", "syscall:write", "--filter", "fd == 101", "--index", 5, ...target.scope];
    await subject.create("counter", "fixed", ["--size", 8, "--bitness", 32, ...rule]);
    await target.perform("writes");
    expect(counts(await subject.read("aggregate", "fixed"))).toEqual({ 5: 8 });
  },

  async "counter: a histogram in two dimensions"(subject) {
    const target = await subject.target();
    const shape = ["--dimension", 2, "--dimension", "10,overflow=9"];
    const rule = ["-e", "syscall:write", "--filter", "fd >= 100", "--index", "fd & 1,log2(count)", ...target.scope];
    await subject.create("counter", "sizes", [...shape, ...rule]);
    await target.perform("writes");
    expect(counts(await subject.read("aggregate", "sizes"))).toEqual({ "0,0": 10, "1,6": 5, "1,9": 3 });
  },

  async "counter: the global value"(subject) {
    await subject.create("counter", "global", ["--size", 4]);
    await subject.command("counter", "add", "global", "--index", 2, "--value", 41);
    expect((await subject.read("read", "global")).rows).toMatchObject([{ index: [2], cpu: -1, value: 41 }]);
  },
};
