/** The Node.js that a package carries: its version, and how to put its program and licence into a directory. */
import { mkdirSync } from "node:fs";
import { basename, resolve } from "node:path";
import { architectures, nodeVersion } from "./architectures.mjs";
import { output } from "./checkout.mjs";
import { unpack } from "./download.mjs";

const files = ["bin/node", "LICENSE"];

function fromRegistry({ cpu, integrity }) {
  const source = { name: `node-linux-${cpu}`, version: nodeVersion, integrity };
  return { version: nodeVersion, unpackInto: (directory) => unpack(source, files, directory) };
}

function fromRelease({ cpu }, archives) {
  const pattern = new RegExp(`^(node-v([\\d.]+)-linux-${cpu})\\.tar\\.[gx]z$`);
  const archive = archives.find((path) => pattern.test(basename(path)));
  if (!archive) throw new Error(`--node names no node-vVERSION-linux-${cpu}.tar.xz; add one, or narrow --arch`);
  const [, folder, version] = pattern.exec(basename(archive));
  function unpackInto(directory) {
    mkdirSync(directory, { recursive: true });
    const members = files.map((file) => `${folder}/${file}`);
    output("tar", "-xf", resolve(archive), "-C", directory, "--no-same-owner", "--strip-components=1", ...members);
  }
  return { version, unpackInto };
}

/** `archives` are releases of the Node.js project, under their own names. Without them, the pinned one is fetched. */
export const nodeFor = (architecture, archives) =>
  archives ? fromRelease(architectures[architecture], archives) : fromRegistry(architectures[architecture]);
