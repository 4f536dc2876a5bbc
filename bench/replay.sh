#!/usr/bin/env bash
# Replays the last commits of real repositories through a run, and lists what the check for
# secrets holds back. A merge counts as one commit, with all that it brings in.
# usage: bench/replay.sh STOWBOX REPOSITORY...     COMMITS=200 sets how many
set -euo pipefail

stowbox=$(realpath "$1")
scratch=$(mktemp -d -t stowbox-replay.XXXXXX)
trap 'rm -rf "$scratch"' EXIT
export GIT_{AUTHOR,COMMITTER}_NAME=Replay GIT_{AUTHOR,COMMITTER}_EMAIL=replay@example.test

# copy_history SOURCE: makes remote.git with the oldest commit, and work.bundle with the others.
copy_history() {
  local commit base='' tip=''
  git clone -q --bare --shared "$1" copy.git
  git init -q --bare -b main remote.git
  for commit in $(git -C copy.git rev-list --first-parent --reverse -n $((${COMMITS:-200} + 1)) HEAD); do
    tip=$(git -C copy.git log -1 --format=%B "$commit" |
      git -C copy.git commit-tree ${tip:+-p "$tip"} "$commit^{tree}")
    base=${base:-$tip}
  done
  git -C copy.git push -q ../remote.git "$base:refs/heads/main"
  git -C copy.git update-ref refs/heads/replay "$tip"
  git -C copy.git bundle create -q ../work.bundle "$base..replay"
}

for repository in "${@:2}"; do
  source=$(realpath "$repository")
  (
    cd "$(mktemp -d -p "$scratch")"
    copy_history "$source"
    env -i PATH=/usr/bin:/bin HOME="$PWD" "$stowbox" run --repo remote.git --branch work \
      --allow-ci-changes --mount work.bundle:/opt/work.bundle \
      -- git pull -q --ff-only /opt/work.bundle replay </dev/null 2>log || { cat log >&2 && exit 1; }
    echo "$repository: $(git -C remote.git rev-list --count main..work) commits pushed," \
      "$(git -C copy.git log --format= --name-only --diff-filter=d --min-parents=1 replay | grep -c .) file versions"
    grep 'kept out of the branch' log || true
  )
done
