#!/usr/bin/env bash
# The TypeScript SDK, built, with the clients that its tests use. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() {
  cd "$(dirname "$SELF")/../../sdk/typescript"
  PATH=$COMPONENTS_DIR/node/bin:$PATH
  if ! cmp -s package-lock.json node_modules/.installed; then
    npm ci --ignore-scripts --no-audit --no-fund --loglevel error
    cp package-lock.json node_modules/.installed
  fi
  rm -rf dist
  npm run --silent build
}

cmd_up() { :; }

main "$@"
