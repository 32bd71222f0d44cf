#!/usr/bin/env bash
# The bundle, moved elsewhere, runs on the simulator with its own libraries and fixtures alone.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"

mkdir taken && touch taken/file
expect 2 "holds no bundle" "$root/run" gpu-bundle taken
expect 0 "MiB. Copy it" "$root/run" gpu-bundle made
mv made "a bundle"
rehearse=(env LKS_PYTHON=false "a bundle/run" --simulator)

LD_DEBUG=libs LD_DEBUG_OUTPUT=$PWD/loaded expect 0 "Lockstep runs alone" \
    "${rehearse[@]}" -- --quick --filter 'numerics/rmsnorm*'
expect 1 "" grep -hE "calling init: ($root/|/(usr/)?lib.*(openblas|jansson))" loaded.*
expect 0 "<testcase" cat lockstep-results/suite.xml
expect 0 48 grep -c '% |$' lockstep-results/kernels.txt
expect 0 2 grep -cE '^\| (fast bf16|exact f32) +\| +[0-9]+ \|' lockstep-results/step.txt

CUDASIM=driver=no expect 1 "FAILED: suite kernels step" "${rehearse[@]}"
rm "a bundle/fixtures/suite.json"
expect 1 "FAILED: suite" "${rehearse[@]}" suite
expect 2 "cannot use 'everything'" "${rehearse[@]}" everything
