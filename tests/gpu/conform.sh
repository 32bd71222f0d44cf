#!/usr/bin/env bash
# conform.sh LOCKSTEP PORT SPEED: as much of the conformance suite as the port can afford. SPEED is
# `slow` for a simulator that is instrumented or not optimised, `simulator`, or `gpu`. The cases of
# several ranks run twice: on a GPU each, and on one that they share.
set -euo pipefail
conform=("$1" conform --port "$2" --timeout 600)
speed=$3
messages=(--filter 'port/*transfers' --filter 'port/*collectives')

if [ -n "${LKS_LONG:-}" ]; then
    [ "$speed" = gpu ] || conform+=(--max-cost 1e8)
    "${conform[@]}"
    "${conform[@]}" --port-option device=0 --filter port --filter training --filter execution
    CUDASIM=buffer=65536 "${conform[@]}" --port-option nccl=always "${messages[@]}"
    exit
fi

cost=1e8
[ "$speed" != slow ] || cost=0
quick=("${conform[@]}" --quick --max-cost "$cost")
"${quick[@]}" --filter port --filter numerics --filter 'training/pairs/dualpipev*'
"${quick[@]}" --port-option device=0 "${messages[@]}"
CUDASIM=buffer=65536 "${quick[@]}" --port-option nccl=always "${messages[@]}"
if [ "$speed" != slow ]; then
    "${conform[@]}" --filter port --filter numerics --max-cost 1e7 --part 1,37
fi
