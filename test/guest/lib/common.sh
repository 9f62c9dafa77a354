# Shared by the guest scripts: building hitctl, the cache outside the checkout, and Debian packages.

guest_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
checkout=${guest_dir%/test/guest}
cache=${XDG_CACHE_HOME:-$HOME/.cache}/hitctl/guest

say() { echo "guest: $*" >&2; }

die() {
  say "$*"
  exit 125
}

# In the checkout. Skipped when nothing has changed, so that starting one guest leaves another's files alone.
build_hitctl() {
  local stamp=build/guest-stamp
  [[ -e dist/core.cjs && -e $stamp && -z $(find src scripts package.json -newer "$stamp" -print -quit) ]] && return
  mkdir -p build
  touch "$stamp.$$"
  npm run --silent build >&2 || die "could not build hitctl"
  mv "$stamp.$$" "$stamp"
}

# cached NAME BUILDER [ARGUMENT...]: prints the folder NAME of the cache, which `BUILDER FOLDER ARGUMENT...` fills on
# first use. The folder appears only when whole. To change what a builder makes, change the number that ends NAME.
cached() {
  local folder=$cache/$1 name=$1 builder=$2 status
  shift 2
  if [[ ! -d $folder ]]; then
    mkdir -p "$cache"
    (
      flock 9
      [[ -d $folder ]] && exit
      say "preparing $name (first use only)"
      rm -rf --one-file-system "$folder.partial"
      mkdir "$folder.partial"
      # Not `builder || ...`, which would turn `set -e` off inside the builder.
      set +e
      (
        set -e
        cd "$folder.partial"
        "$builder" "$folder.partial" "$@"
      ) </dev/null >"$folder.log" 2>&1 9>&-
      status=$?
      if ((status != 0)); then
        tail -n 30 "$folder.log" >&2
        die "could not prepare $name; see $folder.log"
      fi
      mv "$folder.partial" "$folder"
    ) 9>"$folder.lock"
  fi
  [[ -d $folder ]] && echo "$folder"
}

# Installs those of the named Debian packages that the host lacks.
install_packages() {
  local installed package missing=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null || true)
  for package; do grep -qxF "installed $package" <<<"$installed" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || die "as root, run: apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  mkdir -p "$cache"
  (
    flock 9
    # Tests start the servers that they need, so the install starts none.
    export DEBIAN_FRONTEND=noninteractive SYSTEMD_OFFLINE=1
    # A source that is out of reach fails the update, though the install may not need it.
    apt-get -qq update || true
    apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}"
  ) 9>"$cache/apt.lock" </dev/null >"$cache/apt.log" 2>&1 || {
    tail -n 30 "$cache/apt.log" >&2
    die "could not install ${missing[*]}"
  }
}

# debian_mirror LABEL: the address of the archive with that label (Debian, Debian-Security) in apt's configuration.
debian_mirror() {
  local query=(apt-get indextargets --format '$(REPO_URI)' "Label: $1" 'Identifier: Packages')
  [[ -n $("${query[@]}") ]] || flock "$cache/apt.lock" apt-get -qq update >&2 || true
  "${query[@]}" | sed -n 1p | grep . || die "apt knows no $1 archive; the guest needs a Debian host"
}

# use_suite SUITE [ARCHITECTURE]: sets `apt_options` so that apt sees only that, whatever the host runs, with its state in ./apt.
use_suite() {
  local suite=$1 architecture=${2:-amd64} state=$PWD/apt mirror
  local signed='[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]'
  mkdir -p "$state/lists/partial"
  : >"$state/status"
  mirror=$(debian_mirror Debian)
  echo "deb $signed $mirror $suite main" >"$state/sources.list"
  if [[ $suite == bookworm ]] && mirror=$(debian_mirror Debian-Security); then
    echo "deb $signed $mirror $suite-security main" >>"$state/sources.list"
  fi
  apt_options=(
    -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$state/lists"
    -o "Dir::State::status=$state/status" -o "Dir::Cache=$state" -o Dir::Cache::pkgcache=pkgcache.bin
    -o Acquire::Languages=none -o Acquire::GzipIndexes=false -o "APT::Sandbox::User=$(id -un)"
    -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
  )
  apt-get "${apt_options[@]}" -qq update
}

# dependency PACKAGE PATTERN: the package that PACKAGE depends on whose name starts with PATTERN.
dependency() {
  apt-cache "${apt_options[@]}" depends "$1" | sed -n "s/^ *Depends: \($2.*\)/\1/p" | sed -n 1p | grep .
}

# unpack FOLDER PACKAGE...: extracts packages of the suite in use without installing them.
unpack() {
  local folder=$1 archive
  shift
  apt-get "${apt_options[@]}" -qq download "$@"
  for archive in *.deb; do
    dpkg-deb -x "$archive" "$folder"
    rm "$archive"
  done
}
