#!/bin/sh
# Shows what the project's git filters keep out of commits. After a limit in bytes, the arguments
# come in threes: a filter's name, a path, and a blob or `-` for the file as it is now. For each
# whose file and blob differ it prints the path and two lengths, each ended by NUL, then both texts.

limit=$1 own=$HOME/stowbox-plaintext
shift
mkdir -p "$own/objects"
no_attributes=$(git hash-object -t tree /dev/null)

# Applies the filter even if the job has removed it from the path, unless the filter has hung
# before.
filtered() {
    [ ! -e "$own/hangs" ] || return
    echo "* filter=$name" >"$own/attributes"
    GIT_ATTR_SOURCE=$no_attributes GIT_CONFIG_COUNT=2 \
        GIT_CONFIG_KEY_0="filter.$name.required" GIT_CONFIG_VALUE_0=true \
        GIT_CONFIG_KEY_1=core.attributesFile GIT_CONFIG_VALUE_1="$own/attributes" \
        timeout -s KILL 20 git "$@" && return
    [ $? != 137 ] || : >"$own/hangs"
    return 1
}

while [ $# -ge 3 ]; do
    name=$1 path=$2 blob=$3
    shift 3
    if [ "$blob" != - ]; then
        filtered cat-file --filters --path="$path" "$blob" >"$own/whole" || continue
        head -c "$limit" "$own/whole" >"$own/plain"
        git cat-file blob "$blob"
    elif [ -f "$path" ] && [ ! -L "$path" ]; then
        head -c "$limit" "./$path" >"$own/plain"
        (
            export GIT_OBJECT_DIRECTORY="$own/objects"
            blob=$(filtered hash-object -w -- "$path") && git cat-file blob "$blob"
        )
    else
        continue
    fi >"$own/blob"
    head -c "$limit" "$own/blob" >"$own/clean"
    cmp -s "$own/plain" "$own/clean" && continue
    printf '%s\0%d\0%d\0' "$path" "$(wc -c <"$own/plain")" "$(wc -c <"$own/clean")"
    cat "$own/plain" "$own/clean"
done </dev/null
exit 0
