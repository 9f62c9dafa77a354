import { once } from "node:events";
import { mkdirSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { receiveFrames, sendFrame } from "../../src/objects/holder/protocol.ts";
import { checkout } from "../support/index.js";

export const fixtures = join(checkout, "test/data/formats");

/** Leaves out the notes that the first release did not have. None of them makes a result inexact. */
export const withoutLaterNotes = (name, value) =>
  name === "caveats" ? value.filter(({ code }) => code !== "values_unknown") : value;

/** Messages may be reworded, and the processes of a stored rule have long ended. */
function withoutPassing(name, value) {
  if (name === "message") return undefined;
  return name === "caveats" ? withoutLaterNotes(name, value).filter(({ code }) => code !== "target_gone") : value;
}

/** Every line of the answer to `command`. */
export async function answerTo(box, command, options) {
  const { stdout } = await box.ok(command.split(" "), options);
  const lines = stdout.trimEnd().split("\n");
  if (!command.endsWith("--json")) return lines;
  return lines.map((line) => JSON.parse(line, withoutPassing));
}

/** Listens where the holder of `stateDir` would. `answer` turns a request's bytes into the response's. */
export async function standInHolder(stateDir, version, answer) {
  mkdirSync(join(stateDir, "holder"), { recursive: true, mode: 0o700 });
  const server = createServer((socket) => {
    socket.on("error", () => {});
    sendFrame(socket, Buffer.from(JSON.stringify({ version, pid: process.pid })));
    receiveFrames(socket, Infinity, async (request) => sendFrame(socket, await answer(request)));
  });
  await once(server.listen(join(stateDir, "holder/socket")), "listening");
  return server;
}
