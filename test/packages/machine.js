import { mkdirSync } from "node:fs";
import { expect } from "vitest";
import { until } from "../support/index.js";

const ADMINISTRATOR = "operator1";

const SET_UP = `set -e
  mount -t tmpfs none machine && cd machine && mkdir upper work root
  mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
  for directory in /proc /sys /dev "$1"; do mkdir -p "root$directory" && mount --rbind "$directory" "root$directory"; done
  mount -t tmpfs -o mode=755 none root/run
  exec chroot root sh -ec '
    rm -rf /usr/bin/node /usr/bin/nodejs /usr/local/bin/node /usr/local/bin/hitctl /var/cache/hitctl
    useradd --no-log-init --create-home ${ADMINISTRATOR}
    echo "${ADMINISTRATOR} ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/${ADMINISTRATOR}
    echo ready
    exec cat'`;

/**
 * This machine without Node.js, as an overlay in a private mount namespace: nothing that is installed there reaches the
 * host. It shares the sandbox's directory. `root` runs a script, and `user` one as an ordinary user who may use sudo.
 */
export async function machineWithoutNode(box) {
  mkdirSync(box.path("machine"));
  const keeper = box.spawn("unshare", ["--mount", "sh", "-c", SET_UP, "sh", box.dir]);
  await until(() => keeper.output.stdout || keeper.exitCode !== null, "the overlay");
  expect(keeper.output).toMatchObject({ stdout: "ready\n" });

  const shell = (name, home, variables) => async (script) => {
    const enter = ["--target", keeper.pid, "--mount", "--root", "--wd"];
    const become = ["setpriv", `--reuid=${name}`, `--regid=${name}`, "--init-groups"];
    const env = ["env", "-i", "-C", box.dir, "PATH=/usr/local/bin:/usr/sbin:/usr/bin", `HOME=${home}`, ...variables];
    const words = [...enter, ...become, ...env, "bash", "-ec", script];
    const { status, stdout, stderr } = await box.spawn("nsenter", words, { input: "" }).done;
    expect(status, `${script}\n${stdout}${stderr}`).toBe(0);
    return stdout;
  };
  return {
    // With the sandbox's state directory, so that closing the sandbox ends a holder.
    root: shell("root", "/root", [`HITCTL_STATE_DIR=${box.stateDir}`]),
    user: shell(ADMINISTRATOR, `/home/${ADMINISTRATOR}`, []),
    /** Every path that has been made or changed there. A character device stands for one that was removed. */
    async written() {
      const find = ["find", box.path("machine/upper"), "!", "-type", "c", "-printf", "%P\\n"];
      const { stdout } = await box.spawn("nsenter", ["--target", keeper.pid, "--mount", ...find]).done;
      return stdout.split("\n");
    },
  };
}
