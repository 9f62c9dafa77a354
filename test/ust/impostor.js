/** usage: impostor.js SOCKET MANNER. Misbehaves as a traced program might, and ends when it is hung up on. */
import { once } from "node:events";
import { connect } from "node:net";

const [path, manner] = process.argv.slice(2);

function registration({ major = 9, bits = 64, type }) {
  const message = Buffer.alloc(136);
  // It claims to be root's process 1, which counts for nothing.
  for (const [offset, value] of [
    [0, 0xc57c57c5],
    [4, major],
    [12, 1],
    [28, bits],
    [52, type],
  ]) {
    message.writeUInt32LE(value, offset);
  }
  message.write(manner.slice(0, 15), 56);
  return message;
}

async function open(greeting) {
  const socket = connect(path).on("error", () => {});
  await once(socket, "connect");
  socket.write(greeting);
  return socket.resume();
}

const hungUp = (socket) => new Promise((resolve) => socket.on("close", resolve));
const greeted = async (options) => hungUp(await open(registration({ ...options, type: 0 })));

async function registered(misbehave) {
  const command = await open(registration({ type: 0 }));
  const commanded = once(command, "data");
  const closed = hungUp(command);
  const notify = await open(registration({ type: 1 }));
  await commanded;
  misbehave(command, notify);
  await closed;
}

const rubbish = Buffer.alloc(1000, 0xa5);
const manners = {
  rubbish: async () => hungUp(await open(rubbish)),
  future: () => greeted({ major: 12 }),
  narrow: () => greeted({ bits: 32 }),
  polite: () => greeted({}),
  dying: () => registered(() => process.exit()),
  babbling: () => registered((command) => command.write(rubbish)),
  inquisitive: () => registered((_, notify) => notify.write(rubbish)),
};

await manners[manner]();
process.exit();
