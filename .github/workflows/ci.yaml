name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        # The oldest and the newest Kubernetes that the README names.
        include:
          - kubernetes: 1.29.4
            node: v1.29.14
          # conda-forge lacks it, so the tests download the released programs.
          - kubernetes: 1.37.0
            node: v1.37.0
    env:
      FLEET_TEST_KUBERNETES: ${{ matrix.kubernetes }}
      # The runner has docker, buildah and kind.
      FLEET_TEST_KIND: kindest/node:${{ matrix.node }}
    steps:
      - uses: actions/checkout@v4
      # The oldest Rust that Cargo.toml allows.
      - run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - uses: Swatinem/rust-cache@v2
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
