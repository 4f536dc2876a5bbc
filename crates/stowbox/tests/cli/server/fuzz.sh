#!/usr/bin/env bash
# usage: fuzz.sh STOWBOX, in a network namespace of its own.
set -euo pipefail

/usr/bin/env PATH="$PATH:/usr/sbin:/sbin" ip link set lo up
token=$("$1" token create "fuzzer-$RANDOM")
"$1" serve 2>server.log >&2 &
trap 'kill $!' EXIT
until curl -fs 127.0.0.1:7700/healthz; do sleep 0.1; done

# fuzz ARGUMENT...: seeded, so that a failure repeats.
fuzz() {
  "$SCHEMATHESIS" run http://127.0.0.1:7700/openapi.json --header "Authorization: Bearer $token" \
    --checks not_a_server_error --phases fuzzing --seed 1 --max-examples "$EXAMPLES" \
    --generation-database none --suppress-health-check all --warnings off --request-timeout 120 "$@"
}

# Made-up names seldom find anything, so these routes get real ones.
sandbox=$("$1" create -w shop)
cat >schemathesis.toml <<SETTINGS
[[operations]]
include-path-regex = '/(sandboxes|containers)/.id./'
parameters = { "path.id" = "$sandbox" }

[[operations]]
include-path-regex = '/workspaces/.name./'
parameters = { "path.name" = "shop" }

# These fetch from a registry, and this network reaches none: 503 is the right answer.
[[operations]]
include-path-regex = '/agents/.name./install|/images/(pull|build)'
checks.not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]
SETTINGS

# First all that leaves the sandbox and the fuzzer's own token as they are.
ending='stop|delete_token|read_events'
fuzz --exclude-operation-id-regex "$ending"
STOWBOX_URL=http://127.0.0.1:7700 STOWBOX_TOKEN=$token "$1" ps --json >running.json
python3 -c 'import json; print(*(run["id"] for run in json.load(open("running.json"))))' | xargs -rn1 "$1" stop -q
fuzz --include-operation-id-regex "$ending"
