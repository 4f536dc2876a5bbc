#!/usr/bin/env bash
# cargo-deny, which checks the dependencies' licences and sources. Nothing is started.
source "$(dirname "$0")/lib.sh"

cmd_install() { conda_install cargo-deny=0.19; }

main "$@"
