#!/usr/bin/env bash
# GitHub's own descriptions of its APIs, and the server that checks the fake forge against them.
source "$(dirname "$0")/lib.sh"

OPENAPI=24.0.0
GRAPHQL=16.0.0

cmd_install() {
  pip_install openapi-schema-validator==0.9.0 graphql-core==3.3.2
  [[ $(cat "$PREFIX/.descriptions" 2>/dev/null) == "$OPENAPI $GRAPHQL" ]] && return
  unpack "@octokit/openapi@$OPENAPI" generated/api.github.com.json generated/ghes-3.19.json
  unpack "@octokit/graphql-schema@$GRAPHQL" schema.graphql
  echo "$OPENAPI $GRAPHQL" >"$PREFIX/.descriptions"
}

# unpack PACKAGE FILE...: put only these files of an npm package in PREFIX. All of one is 400 MB.
unpack() {
  local archive files=("${@:2}")
  archive=$PREFIX/$(cd "$PREFIX" && PATH=$COMPONENTS_DIR/node/bin:$PATH npm pack --silent "$1")
  tar -xzf "$archive" -C "$PREFIX" --strip-components=1 "${files[@]/#/package/}"
  rm "$archive"
}

cmd_up() {
  local port
  port=$(free_port)
  spawn check "$PREFIX/bin/python" -B "$(dirname "$SELF")/github_check_server.py" --port "$port" \
    --graphql "$PREFIX/schema.graphql" "$PREFIX"/generated/*.json
  wait_for http "http://127.0.0.1:$port"
  emit STOWBOX_TEST_GITHUB_CHECK="http://127.0.0.1:$port"
}

main "$@"
