#!/usr/bin/env bash
# schemathesis, which fuzzes the REST API from its OpenAPI document. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() { pip_install schemathesis==4.32.5; }

cmd_up() { emit STOWBOX_TEST_SCHEMATHESIS="$PREFIX/bin/schemathesis"; }

main "$@"
