name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          # scripts/test-upgrade builds the last release.
          fetch-depth: 0
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup override set 1.95
      # The tests' binary is not where the packaged AppArmor profile looks.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # As root, the tests cover both root and an ordinary user.
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" .ci/run
      - run: sudo env "PATH=$PATH" "RUSTUP_HOME=$HOME/.rustup" scripts/test-upgrade
