#!/bin/sh
# Applies the project's own git filters. The arguments come in threes: a filter's name, a path, and
# a blob or `-`. For `-` it stores the file as the filter cleans it. For a blob it checks that the
# filter could have made it. It prints `MODE BLOB` for each, or `-` if the filter failed or objected.

# A filter that is missing or fails must not let its input through.
filtered() {
    GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="filter.$name.required" GIT_CONFIG_VALUE_0=true \
        timeout -s KILL 20 git "$@"
}

is_cleaned() {
    filtered cat-file --filters --path="$path" "$blob" >"$copy" || return
    again=$(filtered hash-object --stdin --path="$path" <"$copy") || return
    [ "$again" = "$blob" ] || return
    # A filter that is its own inverse passes that test with any input.
    if [ -f "$path" ] && [ "$(git hash-object --no-filters -- "$path")" = "$blob" ]; then
        again=$(filtered hash-object -- "$path") && [ "$again" = "$blob" ]
    fi
}

copy=$HOME/stowbox-filtered
while [ $# -ge 3 ]; do
    name=$1 path=$2 blob=$3
    shift 3
    if [ -x "$path" ]; then mode=100755; else mode=100644; fi
    # The job may have taken the filter off the path.
    [ "$(git check-attr filter -- "$path" | sed 's/.*: filter: //')" = "$name" ] &&
        if [ "$blob" = - ]; then blob=$(filtered hash-object -w -- "$path"); else is_cleaned; fi
    case $? in
        0) echo "$mode $blob" ;;
        # The filter hangs, and would for every file.
        137) exit 255 ;;
        *) echo - ;;
    esac
done </dev/null
