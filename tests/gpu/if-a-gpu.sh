#!/usr/bin/env bash
# if-a-gpu.sh LOCKSTEP COMMAND...: runs the command, or exits 77 if `--port cuda` finds no device.
set -uo pipefail
fixtures=$(dirname "$0")/../../fixtures
said=$("$1" train --port cuda --model "$fixtures/models/tied" --data "$fixtures/data/text.txt" \
    --steps 1 --batch 1 --seq-len 2 2>&1)
if [ $? = 2 ] && [[ $said == *"no CUDA device"* ]]; then
    echo "$said"
    exit 77
fi
exec "${@:2}"
