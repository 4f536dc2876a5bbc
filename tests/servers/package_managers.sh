#!/usr/bin/env bash
# pnpm, uv and both generations of Yarn, for the tests of setup. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() {
  conda_install nodejs=22 pnpm=10 yarn=1.22 uv=0.12
  PREFIX=$PREFIX-modern conda_install nodejs=22 yarn=4
}

cmd_up() { emit STOWBOX_TEST_TOOLS="$PREFIX" STOWBOX_TEST_MODERN_YARN="$PREFIX-modern"; }

main "$@"
