import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";

/** id(1) asks every source of users that the machine has, such as LDAP and systemd's dynamic users. */
export function userId(name: string): number {
  const env = { ...process.env, PATH: "/usr/bin:/bin" };
  const { status, stdout } = spawnSync("id", ["-u", "--", name], { env, encoding: "utf8" });
  if (status === 0) return Number(stdout);
  const known = unlessErrno(["ENOENT"], () => readFileSync("/etc/passwd", "utf8"))?.match(/^[^:\n]+/gm) ?? [];
  throw new HitctlError("NO_SUCH_TARGET", `there is no user '${name}'`, {
    hint: `${didYouMean(nearNames(name, known))}getent passwd lists the users, and a number needs no name`,
  });
}
