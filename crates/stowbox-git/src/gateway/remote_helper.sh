#!/bin/sh
# Git's helper for `origin`. It talks to the gateway, and then follows a push that was rewritten.
gateway=GATEWAY_URL
export no_proxy='*' NO_PROXY='*'
git remote-http "$1" "$gateway" || exit
exec </dev/null >&2

# A commit that gained trailers or a signature has a new id and the same files, so only refs move.
git ls-remote "$gateway/rewritten" 'refs/stowbox/rewritten/*' 2>/dev/null | while read -r new name; do
    old=${name##*/}
    git fetch --quiet --no-tags --recurse-submodules=no "$gateway/rewritten" "$name" || continue
    git for-each-ref --points-at "$old" --format='%(refname)' refs/heads refs/remotes/origin |
        while read -r ref; do
            git update-ref -m 'stowbox: as pushed' "$ref" "$new" "$old"
        done
    if [ "$(git rev-parse --quiet --verify HEAD)" = "$old" ]; then
        git update-ref -m 'stowbox: as pushed' HEAD "$new" "$old"
    fi
done
exit 0
