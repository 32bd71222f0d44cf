#!/usr/bin/env bash
# GitHub's jobs, between them, run each stage of .ci/run once.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"

sed -n 's/^stages=(\(.*\))$/\1 pytorch long/p' "$root/.ci/run" | xargs -n 1 | sort >stages
sed -nE 's/.*stages: ([a-z -]*) \}$/\1/p; s|^ *\.ci/run ([a-z]+)$|\1|p' \
    "$root"/.github/workflows/*.yml | xargs -n 1 | sort >jobs.txt
expect 0 coverage cat stages
expect 0 '' diff stages jobs.txt
