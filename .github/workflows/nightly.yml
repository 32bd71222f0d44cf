name: Nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  long:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Leave the sanitizers room in the address space
        run: sudo sysctl vm.mmap_rnd_bits=28
      # The Arm build takes its libraries from Debian's archive.
      - run: >-
          docker run --rm --volume "$PWD:/lockstep" --workdir /lockstep
          --env GIT_CONFIG_COUNT=1 --env GIT_CONFIG_KEY_0=safe.directory
          --env GIT_CONFIG_VALUE_0=/lockstep --shm-size 1g debian:12
          .ci/run long
