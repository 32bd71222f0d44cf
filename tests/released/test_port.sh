#!/usr/bin/env bash
# test_port.sh BUILD: ports built on release 0.1.0 load, conform, and train to that release's bits,
# with no word of what they lack (PORT-1, PORT-48).
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"
lockstep=$1/lockstep sample=$1/tests/released/released_sample.so

cases=(--quick --max-cost 0)
[ -z "${LKS_LONG:-}" ] || cases=()
expect 0 'Verdict: conformant' "$lockstep" conform --port "$sample" "${cases[@]}"
expect 0 'Verdict: conformant' "$lockstep" conform --filter numerics/swiglu --max-cost 0 \
    --port "$1/tests/released/released_one_kernel.so"

train() {
    "$lockstep" train --data "$root/fixtures/data/text.txt" --steps 3 --batch 4 --seq-len 33 \
        --clip 1 --weight-decay 0.1 --json --model "$root/fixtures/models/$1" "${@:2}"
}
for port in cpu "$sample"; do
    expect 0 a96f10b4991043b85c6591b9b13f7a9adbbe6b2698834f46a45957aaa38f413d \
        train gqa --port "$port" --pp 2
    expect 0 32fe44b3cbb6e69e9226584746f08933080fb00bab4fd56e239c197e2d264160 \
        train tied --port "$port" --dtype bf16 --dp 2
done
train gqa --port "$sample" >/dev/null 2>messages
expect 0 '' diff /dev/null messages
