/** Members of the kernel's structs, and the addresses in tracepoints, against what the workload knows. */
import { expect } from "vitest";
import { play, sorted } from "../kernel/values-cases.js";
import { kernelTest } from "../support/index.js";

const guestTest = (name, body) => kernelTest(name, { guest: true }, body);

guestTest("members are followed through pointers and inner structs, in keys and filters", async (box) => {
  const name = "file->f_path.dentry->d_name.name";
  const { keys } = await play(box, "bpf", {
    probes: ["kprobe:vfs_write"],
    by: `${name},name(file->f_flags & O_ACCMODE, open_flags),file->f_inode->i_mode & 0777,count,file->f_inode->i_pipe->head`,
    flags: ["--filter", `${name} == "f?le"`],
    scene: ["deferred"],
  });
  expect(keys).toEqual([["file", "O_RDWR", 0o644, 7, null]]);
});

guestTest("addresses and ports in a struct are shown as people write them", async (box) => {
  const common = (member) => `sk->__sk_common.skc_${member}`;
  const { keys, stderr } = await play(box, "bpf", {
    probes: ["function:tcp_connect"],
    by: ["daddr", "v6_daddr", "dport", "ipv6only"].map(common).join(),
    scene: ["peers"],
  });
  const [server, , server6] = stderr.split(" ").map(Number);
  expect(sorted(keys)).toEqual(
    sorted([
      ["127.0.0.1", "::ffff:127.0.0.1", server, 0],
      ["0.0.0.0", "::1", server6, 0],
      ["127.0.0.1", "::ffff:127.0.0.1", server, 0],
    ]),
  );
});

guestTest("a tracepoint's arrays are addresses, and its states have names", async (box) => {
  const { keys, stderr } = await play(box, "bpf", {
    probes: ["tracepoint:sock:inet_sock_set_state"],
    by: "daddr_v6,dport,name(oldstate),skaddr->__sk_common.skc_dport",
    flags: ["--filter", 'newstate == TCP_SYN_SENT && daddr == "127.*"'],
    scene: ["peers"],
  });
  const port = Number.parseInt(stderr);
  expect(keys).toEqual(Array(2).fill(["::ffff:127.0.0.1", port, "TCP_CLOSE", port]));
});

guestTest("a member that is not there is refused with the right spelling", async (box) => {
  for (const [by, hint] of [
    ["file->f_flag", "did you mean f_flags"],
    ["file->f_path->dentry", "write file->f_path.dentry"],
  ]) {
    const { status, stderr } = await box.run(["run", "-e", "kprobe:vfs_write", "--by", by, "--", "true"]);
    expect([status, stderr]).toEqual([125, expect.stringContaining(hint)]);
  }
});
