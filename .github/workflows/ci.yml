name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # the coverage gate compares with the base
      - name: Install the release of LLVM that the tree is formatted with
        run: sudo apt-get update && sudo apt-get install -y clang-format-14 clang-tidy-14
      - name: Leave the sanitizers room in the address space
        run: sudo sysctl vm.mmap_rnd_bits=28
      - run: .ci/run
        env:
          LKS_BASE: ${{ github.event.pull_request.base.sha }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: coverage
          path: build/coverage/html
          if-no-files-found: ignore
