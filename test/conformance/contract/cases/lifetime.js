import { expect } from "vitest";
import { hitctlPath, jsonLines, until } from "../../../support/index.js";

/** Starts a reset whose output stalls after one byte. The function that it returns lets the rest through. */
async function stalledReset({ box }, name) {
  const script = 'exec 3<&0; "$0" "$@" | { dd bs=1 count=1 status=none; read go <&3; cat; }';
  const shell = box.spawn("sh", [
    "-c",
    script,
    hitctlPath,
    "counter",
    "aggregate",
    name,
    "--reset",
    "--zeros",
    "--json",
  ]);
  await until(() => shell.output.stdout || shell.exitCode !== null, "the reset's output");
  return async () => {
    shell.stdin.end();
    return (await shell.done).stdout;
  };
}

export const lifetimeCases = {
  async "resets: one takes away just what it has shown, and nothing if its output fails"(subject) {
    const target = await subject.target();
    // With --zeros, this many rows are more than a pipe holds.
    await subject.create("shown", "--size", 1500, ...subject.events("a"), "--index", 9, ...target.scope);
    await target.hit({ a: 3 });
    const failed = await subject.box.sh("hitctl counter aggregate shown --reset --json >/dev/full");
    expect(failed).toMatchObject({ status: 1, stderr: expect.stringContaining("IO_ERROR") });
    await target.hit({ a: 20 });

    const finish = await stalledReset(subject, "shown");
    await target.hit({ a: 100 });
    expect(await subject.aggregate("shown")).toEqual({ cells: { 9: 123 } });
    await target.hit({ a: 400 });
    expect(subject.summarize(await finish()).cells[9]).toBe(23);
    expect(await subject.aggregate("shown")).toEqual({ cells: { 9: 500 } });
  },

  async "rules: counts stay through disable and detach, and a rule waits for enable"(subject) {
    const target = await subject.target();
    const rule = (token, name, ...events) => [...subject.events(...events), "--token", token, "--key-template", name];
    await subject.create("rules", ...rule(1, "{provider_name}/{event_name}", "a", "b"), ...target.scope);
    const [a, b, never] = Object.values(subject.probes).map((probe) => probe.split(":").slice(-2).join("/"));
    await target.hit({ a: 1, b: 1 });
    await subject.counter("disable", "rules");
    await target.hit({ a: 10, b: 10 });
    await subject.counter("attach", "rules", ...rule(2, "{provider_name}/{event_name}", "a", "never"), ...target.scope);
    await target.hit({ a: 10, b: 10 });
    await subject.counter("enable", "rules");
    await target.hit({ a: 100, b: 100 });
    await subject.counter("detach", "rules", "--token", 1);
    await target.hit({ a: 1000, b: 1000 });
    expect(await subject.aggregate("rules", "--zeros")).toEqual({ cells: { [a]: 1201, [b]: 101, [never]: 0 } });
  },

  async "rules: --coalesce-hits adds a hit to each of its cells once"(subject) {
    const target = await subject.target();
    const rule = (name, ...events) => [...subject.events(...events), "--key-template", name, ...target.scope];
    await subject.create("once", "--coalesce-hits", "--token", 1, ...rule("shared", "a", "b"));
    await subject.counter("attach", "once", ...rule("shared", "a"));
    await subject.counter("attach", "once", ...rule("apart", "a"));
    await target.hit({ a: 1, b: 10 });
    await subject.counter("detach", "once", "--token", 1);
    await target.hit({ a: 100, b: 1000 });
    expect(await subject.aggregate("once")).toEqual({ cells: { shared: 111, apart: 101 } });
  },

  async "caveats: that of a detached rule lasts until a whole reset"(subject) {
    const target = await subject.target();
    await subject.create("doubt", ...subject.events("a", "b"), ...target.scope);
    const attach = (...flags) => subject.counter("attach", "doubt", "--token", 9, ...flags);
    const caveats = [await subject.adapter.doubt(subject.box, attach, target)];
    await target.hit({ a: 3, b: 5 });
    await subject.counter("detach", "doubt", "--token", 9);
    expect(await subject.aggregate("doubt", "--key", subject.probes.a, "--reset")).toEqual({
      cells: { a: 3 },
      caveats,
    });
    expect(await subject.aggregate("doubt", "--reset")).toEqual({ cells: { b: 5 }, caveats });
    // The keys of the detached rule have gone with its caveat.
    expect(await subject.aggregate("doubt", "--zeros")).toEqual({ cells: { a: 0, b: 0 } });
  },

  async "error counters: losses count at their index while it is enabled, and outlast the notifier"(subject) {
    const target = await subject.target();
    await subject.create("losses", "--size", 8);
    const losses = ["--buffer-size", 4096, "--error-counter", "losses", "--error-counter-index", 7];
    const rule = ["--backend", subject.adapter.backend, ...subject.events("a"), ...target.scope];
    await subject.command("notifier", "add", "flood", ...rule, ...losses);
    // The first hits fill the buffer, so all that follow are lost.
    await target.hit({ a: 5000 });
    await subject.counter("disable", "losses");
    await target.hit({ a: 300 });
    await subject.counter("enable", "losses");
    await target.hit({ a: 20 });
    // A disabled notifier keeps its queue, and has no hits to lose.
    await subject.command("notifier", "disable", "flood");
    await target.hit({ a: 4 });

    const records = jsonLines(await subject.command("notifier", "watch", "flood", "--drain"));
    const room = records.filter(({ type }) => type === "hit").length;
    expect(room).toBeGreaterThan(0);
    expect(records.at(-1)).toMatchObject({ type: "summary", delivered: room, queued: 0, lost: 5320 - room });
    expect(await subject.aggregate("losses", "--reset")).toEqual({ cells: { 7: 5020 - room } });

    // No command has seen these losses when the notifier is removed. Records that the tracer still has go with the queue.
    await subject.command("notifier", "enable", "flood");
    await target.hit({ a: 5000 });
    await subject.command("notifier", "remove", "flood");
    const { cells } = await subject.aggregate("losses");
    expect(cells).toEqual({ 7: expect.toSatisfy((lost) => lost > 0 && lost <= 5000 - room) });
  },

  async "lost objects: reading one fails and never gives 0, until it is made again"(subject) {
    const { box, adapter } = subject;
    const target = await subject.target();
    const rule = [...subject.events("a"), ...target.scope];
    await subject.create("gone", ...rule);
    if (adapter.hasNotifiers) await subject.command("notifier", "add", "gone", "--backend", adapter.backend, ...rule);
    await target.hit({ a: 3 });
    await target.end();
    await adapter.lose(box);
    const lost = { status: 1, code: "OBJECT_LOST" };
    expect(await box.error(["counter", "aggregate", "gone", "--zeros"])).toMatchObject(lost);

    await subject.create("gone", "--size", 1);
    expect(await subject.aggregate("gone", "--zeros")).toEqual({ cells: { 0: 0 } });
    // The back end serves again, and still does not have the notifier.
    if (adapter.hasNotifiers) expect(await box.error(["notifier", "watch", "gone", "--drain"])).toMatchObject(lost);
  },
};
