#!/usr/bin/env bash
# Node 22 with npm, for installing and running the agents. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() { conda_install nodejs=22; }

cmd_up() { emit STOWBOX_TEST_NODE="$PREFIX/bin"; }

main "$@"
