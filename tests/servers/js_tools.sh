#!/usr/bin/env bash
# The packages of the root package.json: JavaScript's linters, and Playwright. Nothing is started.
source "$(dirname "$0")/lib.sh"

ROOT=$(realpath "$(dirname "$SELF")/../..")

cmd_install() {
  cd "$ROOT"
  cmp -s package-lock.json node_modules/.installed && return
  PATH=$COMPONENTS_DIR/node/bin:$PATH npm ci --ignore-scripts --no-audit --no-fund --loglevel error
  cp package-lock.json node_modules/.installed
}

cmd_up() { :; }

main "$@"
