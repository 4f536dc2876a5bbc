#!/bin/sh
# Gives the agent's git directory, $1, the HEAD $2 and the scratch index. Standard input holds
# the ref updates. After a kill at any line, a new rescue finds the same work.
set -eu
agent=$1 head=$2

# No other process is running, so every lock file is stale.
find "$agent/refs" "$agent"/*.lock -name '*.lock' -type f -exec rm -f {} + 2>/dev/null || true
git update-ref -m 'stowbox: rescue' --stdin

cd "$agent"
echo "$head" >HEAD.stowbox
mv -f HEAD.stowbox HEAD
cp -p "$GIT_DIR/index" index.stowbox
mv -f index.stowbox index
rm -rf rebase-merge rebase-apply sequencer AUTO_MERGE CHERRY_PICK_HEAD MERGE_AUTOSTASH MERGE_HEAD \
    MERGE_MODE MERGE_MSG REBASE_HEAD REVERT_HEAD
