name: Prepare
description: What .ci/run cannot do for itself on a runner.
inputs:
  cache:
    description: The name of this job's compiler cache.
    required: true
runs:
  using: composite
  steps:
    - name: Install the release of LLVM that the tree is formatted with
      run: sudo apt-get update && sudo apt-get install -y clang-format-14 clang-tidy-14
      shell: bash
    - name: Leave the sanitizers room in the address space
      run: sudo sysctl vm.mmap_rnd_bits=28
      shell: bash
    - uses: actions/cache@v4
      with:
        path: ~/.cache/ccache
        key: ccache-${{ inputs.cache }}-${{ github.sha }}
        restore-keys: ccache-${{ inputs.cache }}-
