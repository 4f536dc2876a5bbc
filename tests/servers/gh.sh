#!/usr/bin/env bash
# GitHub's command line, for checking the token's scope against real requests. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() { conda_install gh=2.102; }

cmd_up() { emit STOWBOX_TEST_GH="$PREFIX/bin"; }

main "$@"
