#!/usr/bin/env bash
# test_program.sh BUILD: programs built on release 0.1.0 give that release's bits on today's library.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"

expect 0 'ranks 6, loss 3.5245 to 2.3564, digest 8ffd3a8f3fbc62d7cb8bb125103c34cc1df22131feb51f35de9a2f90a77c0aea' \
    "$1/tests/released_own_model"

# That release's own command line uses nearly all of its interface. It comes from the history.
[ -n "${LKS_LONG:-}" ] || exit 0
git -C "$root" archive 4e7fcc249754d4376617ce28defc4e3256075ff4 ref/cli fixtures | tar -x
cc -std=gnu11 -I "$root/tests/released/0.1.0/include" -DLKS_INSTALLED_FIXTURES='"fixtures"' \
    ref/cli/*.c -L "$1" -Wl,-rpath,"$1" -llockstep -ljansson -lm -o lockstep
expect 0 a96f10b4991043b85c6591b9b13f7a9adbbe6b2698834f46a45957aaa38f413d \
    ./lockstep train --model fixtures/models/gqa --data fixtures/data/text.txt --steps 3 --batch 4 \
    --seq-len 33 --clip 1 --weight-decay 0.1 --pp 2 --dp 2 --offload block --validate --save out
expect 0 '' ./lockstep train --resume out --steps 4 --shadow --trace trace.json
expect 0 peak ./lockstep plan --model fixtures/models/llama3-8b --dp 8
expect 0 0F0 ./lockstep schedule DualPipeV --pp 2 --microbatches 4
expect 0 'Verdict: conformant' ./lockstep conform --fixtures fixtures --html report.html
