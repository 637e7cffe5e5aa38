name: CI
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tests build earlier releases.
          fetch-depth: 0
      - run: rustup default 1.95 && rustup component add clippy rustfmt
      - run: .ci/run
      - run: tests/tools cargo-deny -- cargo deny check advisories
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: tests/kind
