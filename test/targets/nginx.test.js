/** Debian's nginx with workers, under a name and in a unit's cgroup of the test's own. */
import { copyFileSync, writeFileSync } from "node:fs";
import { expect } from "vitest";
import { kernelTest, until } from "../support/index.js";
import * as support from "./support.js";

const { accepted, caveatsOf, childrenOf, look, sendRequests } = support;

kernelTest(
  "1,000 requests are 1,000 connections, across a reload and a restart",
  { programs: ["nginx"] },
  async (box, context) => {
    const [name, port, slice] = [support.uniqueName(box), await support.freePort(), support.ownSlice(box, context)];
    const unit = `${name}.service`;
    copyFileSync("/usr/sbin/nginx", box.path(name));
    writeFileSync(
      box.path("nginx.conf"),
      `daemon off; worker_processes 3; pid pid; error_log stderr; events {}
     http { access_log off; server { listen 127.0.0.1:${port}; return 204; } }`,
    );
    async function start() {
      const [shell, ...args] = [
        ...slice.enter(unit),
        box.path(name),
        "-e",
        "stderr",
        "-p",
        box.dir,
        "-c",
        "nginx.conf",
      ];
      const master = box.spawn(shell, args);
      await until(() => childrenOf(master.pid).length === 3, "nginx's workers");
      return master;
    }

    await box.ok(["counter", "create", "early", ...accepted, "--unit", unit]);
    const master = await start();
    const targets = [
      ["--pid", master.pid],
      ["--tree", master.pid],
      ["--comm", `${name.slice(0, -1)}?`],
      ["--unit", name],
    ];
    const [pid, tree, ...lasting] = await Promise.all(
      targets.map((flags) => look(box, ["stat", ...accepted, ...flags])),
    );
    const traced = await look(box, ["trace", ...accepted, "--comm", name, "--uid", "nobody"]);
    expect(pid.child.output.stderr).toContain(`--tree ${master.pid} covers`);

    await sendRequests(box, port, 600);
    await support.renewWorkers(master.pid, () => master.kill("SIGHUP"));
    await sendRequests(box, port, 400);
    master.kill("SIGQUIT");
    await master.done;
    const [[ofPid], [ofTree]] = [await pid.ended(), await tree.ended()];
    expect([ofPid.total, caveatsOf(ofPid)]).toEqual([400, ["children_left_out", "target_gone"]]);
    expect([ofTree.total, ofTree.exact, caveatsOf(ofTree)]).toEqual([1000, true, ["target_gone"]]);

    await slice.remove(unit);
    expect(caveatsOf(await box.json(["counter", "aggregate", "early"]))).toEqual(["target_absent"]);
    await start();
    await sendRequests(box, port, 1000);
    const whole = { total: 2000, exact: true, caveats: [] };
    for (const stat of lasting) expect(await stat.end()).toMatchObject([whole]);
    expect(await box.json(["counter", "aggregate", "early"])).toMatchObject(whole);
    expect((await traced.end()).at(-1)).toMatchObject({ hits: 2000, delivered: 2000, exact: true });
  },
);
