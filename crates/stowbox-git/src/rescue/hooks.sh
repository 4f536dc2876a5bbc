#!/bin/sh
# Names what runs the project's commit hooks, given the git directory $1. It starts no process, since
# every rescue calls it.
name_hooks() {
    for hook in pre-commit prepare-commit-msg commit-msg; do
        if [ -f ".husky/$hook" ]; then echo 'hooks husky' && return; fi
    done
    if [ -f .pre-commit-config.yaml ]; then echo 'hooks pre-commit' && return; fi
    for file in lefthook.* .lefthook.* .config/lefthook.*; do
        case $file in *.yml | *.yaml | *.toml | *.json | *.jsonc)
            echo 'hooks lefthook' && return
            ;;
        esac
    done
    if [ -f "$1/config" ]; then
        while read -r line; do
            case $line in
            *=*/dev/null) ;;
            [hH]ooks[pP]ath*=*) echo 'hooks core.hooksPath' && return ;;
            esac
        done <"$1/config"
    fi
    for hook in pre-commit prepare-commit-msg commit-msg; do
        if [ -x "$1/hooks/$hook" ]; then echo 'hooks .git/hooks' && return; fi
        if [ -f ".githooks/$hook" ]; then echo 'hooks .githooks' && return; fi
    done
}
