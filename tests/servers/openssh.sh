#!/usr/bin/env bash
# OpenSSH's server, which a test runs for one connection. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() { conda_install openssh=10; }

cmd_up() { emit STOWBOX_TEST_OPENSSH="$PREFIX/bin"; }

main "$@"
