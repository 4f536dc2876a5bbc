#!/usr/bin/env bash
# E2B's own SDKs: for Python, the newest and an older one, and for JavaScript. Nothing is started.
source "$(dirname "$0")/lib.sh"

NEWEST=2.68.0
OLDER=2.45.1
JAVASCRIPT=2.52.0

cmd_install() {
  local specs="$NEWEST $OLDER $JAVASCRIPT" tools=$COMPONENTS_DIR/package_managers/bin
  [[ $(cat "$PREFIX/.specs" 2>/dev/null) == "$specs" ]] && return
  [[ -x $tools/npm ]] || die "run package_managers.sh install first"
  rm -rf "$PREFIX"
  mkdir -p "$PREFIX"
  install_python newest "$NEWEST"
  install_python older "$OLDER"
  PATH=$tools:$PATH npm install --prefix "$PREFIX" --silent --no-audit --no-fund "e2b@$JAVASCRIPT"
  echo "$specs" >"$PREFIX/.specs"
}

# install_python NAME VERSION
install_python() {
  /usr/bin/python3 -m venv "$PREFIX/$1"
  "$PREFIX/$1/bin/pip" install --quiet --disable-pip-version-check "e2b==$2" pytest==9.0.2
}

cmd_up() { emit STOWBOX_TEST_E2B="$PREFIX"; }

main "$@"
