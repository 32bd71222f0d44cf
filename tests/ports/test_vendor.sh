#!/usr/bin/env bash
# test_vendor.sh BUILD: a vendor's way through docs/porting.md, against an installed Lockstep alone.
# With LKS_LONG, the variants of the sample take the cases of real size too.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"

expect 0 'lockstep/port.h' cmake --install "$1" --component Unspecified --prefix "$PWD/lockstep"
PATH=$PWD/lockstep/bin:$PATH

# PORT-39, PORT-41
expect 0 '' cc -shared -fPIC -O2 -ffp-contract=off -I lockstep/include \
    lockstep/share/lockstep/docs/example/one_kernel.c -o one_kernel.so -lm
expect 0 'Verdict: conformant' lockstep conform --port ./one_kernel.so --max-cost 0 --filter numerics/swiglu
expect 1 'not conformant' lockstep conform --port ./one_kernel.so --max-cost 0 --quick --filter training/features
expect 0 'the reference ran what the port declined: fill' lockstep train --port ./one_kernel.so --dp 2 \
    --model "$root/fixtures/models/tied" --data "$root/fixtures/data/text.txt" --steps 1 --seq-len 8

expect 0 '' cp -r lockstep/share/lockstep/docs/sample_port my_port
expect 0 '' cmake -S my_port -B built -G Ninja -DCMAKE_PREFIX_PATH="$PWD/lockstep"
expect 0 '' cmake --build built

# NUM-44, NUM-75
if [ -n "${LKS_LONG:-}" ]; then
    for variant in sample sample_fast; do
        expect 0 '"complete": true, "conformant": true' \
            lockstep conform --port built/$variant.so --timeout 600 --json
    done
    # Its matrix unit is a loop, which is too slow for attention over 8,192 positions and more.
    expect 0 'Verdict: conformant' lockstep conform --port built/sample_int8.so --timeout 600 \
        --numerics exact --max-cost 8e9
else
    expect 0 'Verdict: conformant' lockstep conform --port built/sample_fast.so --max-cost 0 --quick
    for variant in sample sample_int8; do
        expect 0 'Verdict: conformant' \
            lockstep conform --port built/$variant.so --max-cost 0 --filter numerics
    done
fi

# Arithmetic, comparisons and conversions on float64, and the x87's. Moves and masks carry any type.
float64() {
    objdump -d --no-show-raw-insn "$1" |
        grep -cE '\s(v?(add|sub|mul|div|sqrt|min|max|u?comi|round|cmp\w*|fn?m\w*)[sp]d|v?cvt\w*[sp]d\w*|fi?(ld|st|add|mul)[plst]*)\s'
}
for variant in sample_int8 sample_fast; do
    if [ "$(uname -m)" = x86_64 ]; then
        expect 0 '' float64 built/sample.so
        expect 1 0 float64 built/$variant.so
    fi
    # Nor does it leave any arithmetic to a library, but for a float's square root.
    expect 1 '' grep -E ' (__\w*df\w*|sqrt|exp|log|pow|fma|fabs|ldexp|l*rint)(@|$)' <(nm -D -u built/$variant.so)
done
