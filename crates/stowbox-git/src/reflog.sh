#!/bin/sh
# Functions that list the commits which only a reflog holds, in the git directory $1.

list_stashes() {
    [ -f "$1/logs/refs/stash" ] || return 0
    while read -r _ commit _; do echo "stash $commit"; done <"$1/logs/refs/stash"
}

# A previous detached HEAD may have commits that no branch holds.
list_previous_heads() {
    [ -f "$1/logs/HEAD" ] || return 0
    while read -r commit _ entry; do
        case $entry in *"checkout: moving from $commit to "*) echo "previous $commit" ;; esac
    done <"$1/logs/HEAD"
}
