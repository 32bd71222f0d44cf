#!/usr/bin/env bash
# conform.sh LOCKSTEP PORT: the suite's quick cases for ports and kernels, or in a long run all of it.
# The cases of several ranks run twice: on a GPU each, and on one that they share.
set -euo pipefail
conform=("$1" conform --port "$2" --timeout 600)
if [ -n "${LKS_LONG:-}" ]; then
    "${conform[@]}"
    "${conform[@]}" --port-option device=0 --filter port --filter training --filter execution
else
    "${conform[@]}" --quick --filter port --filter numerics --filter 'training/pairs/dualpipev*'
    "${conform[@]}" --quick --port-option device=0 --filter port/transfers --filter port/collectives
fi
