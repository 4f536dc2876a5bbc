#!/bin/sh
# Prints a letter, then the path and a NUL, for each path after $1, the size limit in bytes.
# A file over the limit is printed a second time, as ./PATH.
limit=$1
shift

has_entry() {
    for entry; do
        if [ -e "$entry" ] || [ -L "$entry" ]; then return 0; fi
    done
    return 1
}

for path; do
    if [ -L "$path" ]; then
        kind=l
    elif [ -f "$path" ]; then
        if [ -r "$path" ]; then kind=f; else kind=u; fi
    elif [ -d "$path/.git" ]; then
        if has_entry "$path"/.git/refs/heads/* "$path/.git/packed-refs"; then kind=R; else kind=r; fi
    elif [ -e "$path/.git" ]; then
        kind=w
    elif [ -d "$path" ]; then
        if has_entry "$path"/* "$path"/.[!.]*; then kind=d; else kind=e; fi
    elif [ -e "$path" ]; then
        kind=u
    else
        kind=m
    fi
    printf '%s%s\0' "$kind" "${path#./}"
done
# find prints an error for each missing path.
find "$@" -prune -type f -size "+${limit}c" -print0 2>/dev/null
exit 0
