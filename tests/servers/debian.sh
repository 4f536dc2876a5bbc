#!/usr/bin/env bash
# A minimal Debian, made once with debootstrap, as a tar of its files. Nothing is started.
source "$(dirname "$0")/lib.sh"

SUITE=bookworm
ARCHIVE=$PREFIX/$SUITE.tar

cmd_install() {
  [[ ! -f $ARCHIVE ]] || return 0
  local as_root=(env "PATH=$PATH:/usr/sbin:/sbin") tree=$PREFIX/tree
  ((EUID == 0)) || as_root=(sudo "${as_root[@]}")
  mkdir -p "$PREFIX"
  "${as_root[@]}" rm -rf --one-file-system "$tree"
  "${as_root[@]}" unshare --mount debootstrap --variant=minbase "$SUITE" "$tree" >"$PREFIX/log" ||
    die "debootstrap failed; see $PREFIX/log"
  "${as_root[@]}" tar -C "$tree" -c --exclude='./var/cache/apt/archives/*.deb' \
    --exclude='./var/lib/apt/lists/*_*' --exclude='./usr/share/doc/*' \
    --exclude='./usr/share/locale/*' . >"$ARCHIVE.new"
  "${as_root[@]}" rm -rf --one-file-system "$tree"
  mv "$ARCHIVE.new" "$ARCHIVE"
}

cmd_up() { emit STOWBOX_TEST_DEBIAN="$ARCHIVE"; }

main "$@"
