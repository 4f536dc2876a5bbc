# shellcheck shell=bash
# Shared by scripts/test and .ci/run, which work from the repository's root.

export COMPONENTS_DIR
COMPONENTS_DIR=$(realpath -m "${COMPONENTS_DIR:-$HOME/.cache/stowbox-components}")

die() {
  echo "error: $*" >&2
  exit 1
}

# install_packages PACKAGE...: install Debian packages, through sudo unless run by root.
install_packages() {
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  if ! command -v apt-get >/dev/null || ! command -v "${apt[0]}" >/dev/null; then
    die "install these packages, then run this again: $*"
  fi
  echo "Installing $*" >&2
  "${apt[@]}" update >&2
  "${apt[@]}" install -y --no-install-recommends "$@" >&2
}

# install_missing PROGRAM:PACKAGE...: install the package of each program that is not on PATH.
install_missing() {
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]} == 0)) || install_packages "${missing[@]}"
}
