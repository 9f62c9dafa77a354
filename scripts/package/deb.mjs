import { mkdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { depends } from "./architectures.mjs";
import { manifest, output, put } from "./checkout.mjs";

const { DEBFULLNAME = "The hitctl contributors", DEBEMAIL = "root@localhost", SOURCE_DATE_EPOCH } = process.env;
const maintainer = `${DEBFULLNAME} <${DEBEMAIL}>`;

/** In Debian's order, only a tilde puts 1.0.0-rc.1 before 1.0.0. */
const version = manifest.version.replaceAll("-", "~");

const control = (architecture, nodeVersion, kibibytes) => `Package: hitctl
Version: ${version}
Architecture: ${architecture}
Maintainer: ${maintainer}
Installed-Size: ${kibibytes}
Depends: ${depends}
Section: devel
Priority: optional
Description: exact counts of kernel and application trace hits
 hitctl counts system calls, tracepoints and function calls without recording a
 trace, streams notifications and takes sampling profiles.
 .
 It has a Node.js ${nodeVersion} of its own, which is not on PATH.
`;

function changelog() {
  const date = new Date(SOURCE_DATE_EPOCH ? SOURCE_DATE_EPOCH * 1000 : Date.now())
    .toUTCString()
    .replace("GMT", "+0000");
  return `hitctl (${version}) unstable; urgency=medium\n\n  * Release ${version}.\n\n -- ${maintainer}  ${date}\n`;
}

const debianFile = (name) => readFileSync(new URL(`debian/${name}`, import.meta.url));

/** Uses up `prefix`. Returns the path of the package. */
export function buildDeb(prefix, { architecture, node, directory, compresses }) {
  const root = `${prefix}.deb`;
  const usr = join(root, "usr");
  mkdirSync(root);
  renameSync(prefix, usr);
  // Debian's zsh looks in site-functions only under /usr/local.
  renameSync(join(usr, "share/zsh/site-functions"), join(usr, "share/zsh/vendor-completions"));
  put(join(usr, "share/doc/hitctl/changelog.gz"), gzipSync(changelog(), { level: 9 }));
  put(join(usr, "share/lintian/overrides/hitctl"), debianFile("lintian-overrides"));

  put(
    join(root, "DEBIAN/control"),
    control(architecture, node.version, parseInt(output("du", "-sk", "--apparent-size", usr))),
  );
  put(
    join(root, "DEBIAN/md5sums"),
    output("env", "-C", root, "sh", "-c", "find usr -type f -print0 | sort -z | xargs -0 md5sum"),
  );
  for (const name of ["postinst", "prerm", "postrm"]) put(join(root, "DEBIAN", name), debianFile(name), 0o755);

  const path = join(directory, `hitctl_${version}_${architecture}.deb`);
  output("dpkg-deb", "--root-owner-group", ...(compresses ? ["-Zxz", "-z3"] : ["-Znone"]), "--build", root, path);
  return path;
}
