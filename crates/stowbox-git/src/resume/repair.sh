#!/bin/sh
# Makes sure that git works in the project, whose object format is $1, and reports its state.
# If there is no origin yet, $2 is added to the configuration; otherwise its URL becomes $3.
# It runs after reflog.sh.
set -eu
format=$1 origin=$2 url=$3

usable() {
    [ -d .git ] && [ -f .git/HEAD ] && git rev-parse --git-dir &&
        { ! git rev-parse --quiet --verify HEAD || git cat-file -e 'HEAD^{tree}'; }
}

if ! usable >/dev/null 2>&1; then
    # The broken git directory may still hold commits, so it moves inside the new one.
    if [ -e .git ] || [ -L .git ]; then mv .git .git-unusable; fi
    git init --quiet --template= --object-format="$format"
    git config --unset core.worktree || true
fi
if [ -e .git-unusable ] || [ -L .git-unusable ]; then
    mv .git-unusable .git/unusable
    echo 'replaced'
fi

# No other process is running, so every lock file is stale.
find .git/refs .git/*.lock -name '*.lock' -type f -exec rm -f {} + 2>/dev/null || true

if git config --get remote.origin.url >/dev/null; then
    git config --replace-all remote.origin.url "$url"
else
    printf '\n%s' "$origin" >>.git/config
fi

if head=$(git rev-parse --quiet --verify HEAD); then echo "head $head"; fi
if branch=$(git symbolic-ref --quiet HEAD); then echo "branch $branch"; fi
if [ -e .git/MERGE_HEAD ]; then echo 'merging'; fi
if [ -f .git/shallow ]; then
    while read -r commit; do echo "shallow $commit"; done <.git/shallow
fi
list_stashes .git
list_previous_heads .git
git for-each-ref --format='%(objectname) %(refname)'
