import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { HitctlError, unlessErrno } from "../common/errors.ts";
import { didYouMean, nearNames } from "../common/suggest.ts";
import type { Account } from "../workload/user.ts";

/** id(1) and getent(1) ask every source of users that the machine has, such as LDAP and systemd's dynamic users. */
function ask(program: "id" | "getent", ...words: string[]): string | undefined {
  const env = { ...process.env, PATH: "/usr/bin:/bin" };
  const { status, stdout } = spawnSync(program, words, { env, encoding: "utf8" });
  return status === 0 ? stdout.trim() : undefined;
}

const localAccounts = (): string[][] =>
  (unlessErrno(["ENOENT"], () => readFileSync("/etc/passwd", "utf8"))?.match(/^[^:\n]+:.*/gm) ?? []).map((line) =>
    line.split(":"),
  );

function noSuchUser(name: string, more = ""): HitctlError {
  const known = localAccounts().map(([one = ""]) => one);
  return new HitctlError("NO_SUCH_TARGET", `there is no user '${name}'`, {
    hint: `${didYouMean(nearNames(name, known))}getent passwd lists the users${more}`,
  });
}

export function userId(name: string): number {
  const uid = ask("id", "-u", "--", name);
  if (uid === undefined) throw noSuchUser(name, ", and a number needs no name");
  return Number(uid);
}

/** By name or uid. A uid too needs an account, which alone gives its groups and home. */
export function accountOf(user: string): Account {
  const isWanted = ([name, , uid]: string[]): boolean =>
    /^\d+$/.test(user) ? Number(uid) === Number(user) : name === user;
  const answer = ask("getent", "--", "passwd", user)?.split(":");
  // getent reads a number modulo 2^32 and takes a sign, so it may answer with root for another id.
  const entry = answer && (isWanted(answer) || Number.isNaN(Number(user))) ? answer : localAccounts().find(isWanted);
  const [name, , uid, gid, , home = "/"] = entry ?? [];
  if (name === undefined) throw noSuchUser(user);
  const groups = ask("id", "-G", "--", name)?.split(" ") ?? [];
  if (groups.length === 0 || ![uid, gid, ...groups].every(isId)) {
    throw new HitctlError("NO_SUCH_TARGET", `the ids and groups of user '${user}' cannot be read`, {
      hint: `check what id ${name} prints`,
    });
  }
  return { name, uid: Number(uid), gid: Number(gid), groups: groups.map(Number), home };
}

/** To the kernel, 2^32 - 1 means "leave the id as it is". */
const isId = (text = ""): boolean => /^\d+$/.test(text) && Number(text) < 2 ** 32 - 1;
