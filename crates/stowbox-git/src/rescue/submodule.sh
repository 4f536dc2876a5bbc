#!/bin/sh
# Prints a submodule's HEAD and its other tips, then a line for each change. After a NUL follow
# its own submodules that hold files, each with a NUL.
set -eu

git rev-parse HEAD --exclude='refs/remotes/*' --all
git status --porcelain --untracked-files=normal --ignore-submodules=dirty
printf '\0'
# shellcheck disable=SC2016
git ls-files --stage -z | grep -z '^160000' | cut -z -f 2- | xargs -0 sh -c '
    for path; do
        if [ -n "$(ls -A "./$path" 2>/dev/null)" ]; then printf "%s\0" "$path"; fi
    done' sh
