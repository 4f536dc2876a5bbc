#!/bin/sh
# Makes sure that the submodule named $1, at the path $2, has a repository, and prints the commit
# that the index records for it, then the one that the commit $3 does. A new repository gets the
# object format $4 and the configuration $5, and this one gets $6. It prints nothing for a
# submodule that the project no longer has, or whose folder holds other files.
set -eu
name=$1 path=$2 before=$3 format=$4 origin=$5 registration=$6

[ "$(git ls-files --stage -- "$path" | cut -c 1-6)" = 160000 ] || exit 0
recorded=$(git rev-parse ":0:$path")
config=$(git rev-parse --git-path config)

if [ ! -e "./$path/.git" ]; then
    [ -z "$(ls -A "./$path" 2>/dev/null)" ] || exit 0
    own=$(git rev-parse --absolute-git-dir)/modules/$name
    mkdir -p "$own" "./$path"
    if [ ! -f "$own/HEAD" ]; then
        GIT_DIR=$own git init --quiet --template= --object-format="$format"
        printf '\n%s' "$origin" >>"$own/config"
    fi
    # Without an index, the missing files are not taken for deletions.
    rm -f "$own/index"
    git config --file "$own/config" core.worktree "$(realpath --relative-to="$own" "./$path")"
    echo "gitdir: $(realpath --relative-to="./$path" "$own")" >"./$path/.git"
fi
git config --get "submodule.$name.url" >/dev/null || printf '\n%s' "$registration" >>"$config"

echo "$recorded"
git rev-parse --quiet --verify "$before:$path" || true
