#!/bin/sh
# Git's `clean` or `smudge` filter for LFS files, by $1. The store is in the git directory $2, or
# else in the current one, and $3 is the path. Where this fails, git takes the input as it is.
set -eu
store=${2:-$(git rev-parse --git-common-dir)}/lfs

locate() {
    rest=${1#??}
    object=$store/objects/${1%"$rest"}/${rest%"${rest#??}"}/$1
}

if [ "$1" = smudge ]; then
    read -r key _
    [ "$key" = version ]
    read -r _ oid
    oid=${oid#sha256:}
    case $oid in *[!0-9a-f]*) exit 1 ;; esac
    locate "$oid"
    [ -f "$object" ]
    exec cat "$object"
fi

mkdir -p "$store/tmp"
copy=$store/tmp/stowbox-$$
trap 'rm -f "$copy"' EXIT
rm -f "$copy"
cat >"$copy"
size=$(wc -c <"$copy")
if [ "$size" -eq 0 ] || { [ "$size" -lt 1024 ] && grep -q '^oid sha256:' "$copy"; }; then
    cat "$copy"
    exit
fi
# A file that was committed without LFS, and not edited since, is no change.
if [ -n "${3-}" ] && git cat-file blob "HEAD:$3" 2>/dev/null | cmp -s - "$copy"; then
    cat "$copy"
    exit
fi
oid=$(sha256sum <"$copy")
oid=${oid%% *}
locate "$oid"
mkdir -p "${object%/*}"
mv -f "$copy" "$object"
printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' "$oid" "$size"
