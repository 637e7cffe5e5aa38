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
      - run: rustup toolchain install
      - run: .ci/run
      - run: tests/tools cargo-deny -- cargo deny check advisories
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install
      - uses: helm/kind-action@v1
        with:
          install_only: true
          # The release that made the node image in examples/kind/cluster.yaml.
          version: v0.30.0
      - run: tests/kind
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: kind-logs
          path: target/kind-logs
