# shellcheck shell=bash
# Four short runs in exact numerics, for the scripts that compare bits. Call from the root.

runs=(
    "--model fixtures/models/gqa --data fixtures/data/text.txt --seq-len 32 --pp 2 --dp 2"
    "--model fixtures/models/tied --data fixtures/data/text.txt --seq-len 33 --dtype bf16"
    "--model fixtures/models/biased --data fixtures/data/rows.jsonl --seq-len 48 --warmup 2"
    "--model fixtures/models/demo --data fixtures/data/text.txt --seq-len 70 --lr-decay cosine"
)

# bits_of PROGRAM [FLAG...]: a hash of all that the runs print, less their speed and their memory.
bits_of() {
    local flags
    for flags in "${runs[@]}"; do
        # shellcheck disable=SC2086
        "$1" train $flags "${@:2}" --steps 3 --batch 4 --clip 1 --weight-decay 0.1 --json \
            2>build/same-bits.log || { cat build/same-bits.log >&2 && exit 1; }
    done | grep -oE '"(loss|grad_norm|digest)": *[^,}]+' | sha256sum | cut -c 1-16
}
