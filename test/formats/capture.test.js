/** Writes a new set of fixtures, and runs only when asked to. docs/internals/testing.md says when and how. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { describe } from "vitest";
import { receiveFrames, sendFrame } from "../../src/objects/holder/protocol.ts";
import { killedAt } from "../faults/killed-at.js";
import { checkout, kernelTest, onDemand } from "../support/index.js";
import { dumpPins } from "./pins.js";
import { answerTo, fixtures, standInHolder } from "./support.js";

const version = process.env.HITCTL_TEST_CAPTURE;
const directory = join(fixtures, `stored-v${version}`);
/** Paths are stored, so things happen here, in a mount namespace of its own. */
const NEUTRAL = "/mnt";

/** One member a line. */
function save(name, members) {
  const lines = Object.entries(members).map((member) => member.map((part) => JSON.stringify(part)).join(": "));
  fs.writeFileSync(join(directory, name), `{\n${lines.join(",\n")}\n}\n`, { flag: "wx" });
}

function copy(from, to, change = (text) => text) {
  fs.mkdirSync(join(directory, to, ".."), { recursive: true });
  const text = fs.readFileSync(from, "latin1").replace(/"boot_id":"[^"]*"/, '"boot_id":"captured"');
  fs.writeFileSync(join(directory, to), change(text), { encoding: "latin1", flag: "wx" });
}

async function answersTo(box, commands, options) {
  const answers = {};
  for (const command of commands) answers[command] = await answerTo(box, command, options);
  return answers;
}

async function captureProfile(box, hitctl) {
  await hitctl("tprof monitor -g -e cpu-clock,=2000000 -e page-faults -o prof.out -- ./app");
  for (const name of ["app", "prof.out"]) copy(join(NEUTRAL, name), `profile/${name}`);
  copy(`${NEUTRAL}/prof.out.meta`, "profile/prof.out.meta", (text) => text.replaceAll(NEUTRAL, "/proc/self/cwd"));
  const commands = ["--json", "--format folded"].map((format) => `tprof analyze prof.out ${format}`);
  save("profile.json", await answersTo(box, commands, { cwd: join(directory, "profile") }));
}

/** Between them these have every kind of map, column and flag. */
async function makeObjects(box, hitctl, { pid, order }) {
  const on = (probe) => `-e ${probe} --pid ${pid}`;
  const calls = async (cpu, count) => (execFileSync("taskset", ["-pc", `${cpu}`, `${pid}`]), order("calls", count));
  await hitctl(`counter create keyed --by event,fd,comm --max-keys 8 ${on("syscall:lseek")}`);
  await hitctl(`counter create paths --by filename --max-keys 3 ${on("syscall:chdir")}`);
  await hitctl(`counter attach paths ${on("syscall:chdir")} --filter filename=="a" --sum 100 --uid 0`);
  await hitctl(`counter create buffers --by buf --max-keys 2 ${on("syscall:read")} --cgroup cgroup`);
  await hitctl(
    `counter create shared --coalesce-hits --max-keys 8 ${on("syscall:lseek")} --key-template {event_name}!`,
  );
  await hitctl(`counter attach shared ${on("uprobe:./app:spin")} --token 18446744073709551615`);
  await hitctl(
    "counter create grid --dimension 2,underflow=0 --dimension 3,overflow=2 --bitness 32 --global-sum-step 10 " +
      `${on("syscall:lseek")} --index offset&1,offset`,
  );
  await hitctl("counter create spill --size 4");
  await hitctl(
    `notifier add calls ${on("syscall-exit:lseek")} --capture event,ret,errno,comm --buffer-size 4k ` +
      "--error-counter spill --error-counter-index 3",
  );
  await calls(0, 60);
  // Both banks then hold hits, and the second is active.
  await box.sh("hitctl counter aggregate keyed --reset >/dev/full");
  await calls(1, 30);
  await hitctl("notifier watch --count 70");
  await hitctl("notifier disable calls");
  for (const path of ["a", "b".repeat(300), null, "no room"]) await order("chdir", path ? Buffer.from(path) : "-");
  for (const value of [2 ** 31 - 1, 1]) await hitctl(`counter add grid --index 0,1 --value ${value}`);
  for (const value of [-(2 ** 31), -1]) await hitctl(`counter add grid --index 1,0 --value ${value}`);
  await hitctl("counter disable grid");
  await killedAt(box, "rename", "counters/paths.json.staged", `counter attach paths ${on("syscall:chdir")}`.split(" "));
  await hitctl(`tprof start -e page-faults --pid ${pid} -o last.out`);
  await order("faults", 25);
  await hitctl("tprof stop");
}

async function captureState(box, hitctl, target) {
  const cgroups = /^\S+ (\S+) cgroup2 /m.exec(fs.readFileSync("/proc/self/mounts", "utf8"))[1];
  execFileSync("mount", ["--mkdir", "--bind", cgroups, `${NEUTRAL}/cgroup`]);
  await makeObjects(box, hitctl, target);
  execFileSync("sh", ["-c", "umount cgroup && rmdir cgroup"], { cwd: NEUTRAL });
  await hitctl("counter list");
  save("pins.json", await dumpPins(box.path("state/bpf/pins/hitctl")));
  for (const name of fs.readdirSync(box.stateDir, { recursive: true })) {
    const isKept = /^((counters|notifiers)\/.*|bpf\/(counter|notifier)-.*|perf\/profile.json|locks\/object-.*)$/;
    if (isKept.test(name) && fs.statSync(box.path("state", name)).size) copy(box.path("state", name), `state/${name}`);
  }
  const commands = [
    ...["keyed", "paths", "buffers", "shared", "grid", "spill"].map((name) => `counter aggregate ${name}`),
    ...["counter list", "counter read keyed", "counter read grid", "notifier list", "notifier watch --drain"],
    ...["tprof stat", "tprof counts --cpu 1"],
  ];
  save(
    "state.json",
    await answersTo(
      box,
      commands.map((command) => `${command} --json`),
    ),
  );
}

/** Commands on a second state directory reach the holder through a stand-in, which notes what passes. */
async function captureHolder(box, hitctl, { pid, order }) {
  await hitctl(`counter create held -e perf:page-faults --pid ${pid}`);
  await order("faults", 25);
  const holder = await box.json(["holder", "status"]);
  const socket = connect(box.path("state/holder/socket"));
  receiveFrames(socket, Infinity, (frame) => socket.emit("frame", frame));
  await once(socket, "frame");
  const exchanges = [];
  const server = await standInHolder(box.path("second"), holder.version, async (request) => {
    sendFrame(socket, request);
    const [response] = await once(socket, "frame");
    exchanges.push([request, response].map((bytes) => bytes.toString("base64")));
    return response;
  });
  fs.mkdirSync(box.path("second/counters"), 0o700);
  fs.copyFileSync(box.path("state/counters/held.json"), box.path("second/counters/held.json"));
  copy(box.path("state/counters/held.json"), "holder/counters/held.json");
  const commands = ["aggregate held --reset", "disable held", "destroy held"].map((words) => `counter ${words} --json`);
  const answers = await answersTo(box, commands, { env: { HITCTL_STATE_DIR: box.path("second") } });
  save("holder.json", { version: holder.version, answers, exchanges });
  server.close();
  socket.destroy();
}

describe.runIf(version)("capture", () => {
  kernelTest("what this version stores", { programs: ["strace"] }, async (box) => {
    execFileSync("mount", ["-t", "tmpfs", "none", NEUTRAL]);
    const flags =
      "-static -nostdlib -fno-stack-protector -fno-asynchronous-unwind-tables -Wl,--build-id,-z,noseparate-code";
    execFileSync("cc", [...flags.split(" "), "-o", `${NEUTRAL}/app`, "app.c"], { cwd: join(checkout, "test/formats") });
    const hitctl = (command) => box.ok(command.split(" "), { cwd: NEUTRAL });
    const target = await onDemand(box);
    await captureProfile(box, hitctl);
    await captureState(box, hitctl, target);
    await captureHolder(box, hitctl, target);
  });
});
