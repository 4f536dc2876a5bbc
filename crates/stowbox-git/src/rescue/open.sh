#!/bin/sh
# Makes the scratch git directory $1, for object format $2, and reports the state of the agent's git
# directory, $3. The scratch one shares the agent's objects and refs, but not its configuration,
# hooks or locks. Without $3 it starts empty. $4 is where the worktree has its own HEAD and index.
# This script runs after reflog.sh and hooks.sh.
set -eu
scratch=$1 format=$2 agent=${3-} admin=${4-}

rm -rf "$scratch"
mkdir -p "$scratch"
{
    echo '[core]'
    echo 'splitIndex = false'
    echo 'untrackedCache = false'
    if [ "$format" = sha1 ]; then
        echo 'repositoryformatversion = 0'
    else
        printf 'repositoryformatversion = 1\n[extensions]\nobjectformat = %s\n' "$format"
    fi
} >"$scratch/config"

if [ -z "$agent" ]; then
    mkdir -p "$scratch/objects/pack" "$scratch/refs"
    echo 'ref: refs/heads/rescue' >"$scratch/HEAD"
    if [ -e .git ]; then echo 'abandoned'; fi
    exit
fi

name_hooks "$agent"
cd "$agent"
if [ ! -f HEAD ] || [ ! -d objects ] || [ ! -d refs ] || [ -e reftable ]; then
    echo 'not a git directory' >&2
    exit 1
fi

# Each path is tested first, because a FIFO in its place would block for ever.
set --
for name in objects refs info logs; do
    if [ -d "$name" ]; then set -- "$@" "$agent/$name"; fi
done
for name in packed-refs shallow; do
    if [ -f "$name" ]; then set -- "$@" "$agent/$name"; fi
done
if [ "$admin" = "$agent" ]; then
    if [ -e unusable ] || [ -e stowbox-worktrees ]; then echo 'abandoned'; fi
    list_stashes .
    for name in worktrees/*; do
        if [ -f "$name/gitdir" ] && read -r link <"$name/gitdir"; then
            printf 'worktree %s %s\n' "${name#*/}" "$link"
        fi
    done
fi

cd "$admin"
[ -f HEAD ]
for name in MERGE_HEAD sharedindex.*; do
    if [ -f "$name" ]; then set -- "$@" "$admin/$name"; fi
done
ln -s "$@" "$scratch"

read -r head <HEAD || true
echo "$head" >"$scratch/HEAD"
echo "$head"
# The time of the index tells git which of its entries it can trust.
if [ -f index ] && cp -p index "$scratch"; then echo 'index'; fi

if [ -d rebase-merge ] || [ -d rebase-apply ]; then
    echo 'operation rebase'
elif [ -e MERGE_HEAD ]; then
    echo 'operation merge'
elif [ -e REVERT_HEAD ]; then
    echo 'operation revert'
elif [ -e CHERRY_PICK_HEAD ] || [ -d sequencer ]; then
    echo 'operation cherry-pick'
fi

for name in rebase-*/orig-head rebase-*/autostash MERGE_AUTOSTASH; do
    if [ -f "$name" ] && read -r commit <"$name"; then echo "previous $commit"; fi
done
list_previous_heads .
if [ -f logs/HEAD ] && read -r _ commit _ <logs/HEAD; then echo "first $commit"; fi
