#!/bin/sh
# Looks for checkouts of the project, which has the commit $1, in the folders that follow. It prints
# `NAME/FOLDER` and a NUL for the linked working tree NAME, and `/FOLDER` for a clone with work.
base=$1
shift

clone() { git --git-dir="$link" --work-tree="$folder" "$@"; }

has_work() {
    if clone status --porcelain | grep -q .; then return; fi
    clone rev-list --all --not --remotes | git cat-file --batch-check | grep -q missing
}

find "$@" -name .git -prune -print |
    while IFS= read -r link; do
        folder=${link%/.git}
        if [ "$folder" = "$GIT_WORK_TREE" ]; then
            continue
        elif [ -f "$link" ] && read -r _ admin <"$link"; then
            case $admin in */.git/worktrees/*) printf '%s/%s\0' "${admin##*/}" "$folder" ;; esac
        elif clone cat-file -e "$base" </dev/null && has_work </dev/null; then
            printf '/%s\0' "$folder"
        fi
    done
exit 0
