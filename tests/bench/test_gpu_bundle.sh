#!/usr/bin/env bash
# The bundle, moved elsewhere, runs on the simulator with its own libraries and fixtures alone.
# Small scripts stand in for PyTorch and compute-sanitizer, to give the answers that must fail.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"

mkdir taken && touch taken/file
expect 2 "holds no bundle" "$root/run" gpu-bundle taken
expect 0 "MiB. Copy it" "$root/run" gpu-bundle made
cmake --build "$root/build" --target faulty >/dev/null
mv made "a bundle"
expect 0 "" test "$(du -sb "a bundle" | cut -f 1)" -lt $((30 << 20))
export LKS_PYTHON=$PWD/none CUDA_HOME=$PWD/none
rehearse=("a bundle/run" --simulator)

# summary_has TEXT...: the archive's summary holds each.
summary_has() {
    local text
    tar -xzOf lockstep-results.tar.gz lockstep-results/summary.txt >summary
    for text in "$@"; do
        expect 0 "$text" cat summary
    done
}

# The first verdict. What PyTorch would have checked is no pass. PORT-56: each process is a host
# of its own to NCCL.
LD_DEBUG=libs LD_DEBUG_OUTPUT=$PWD/loaded expect 3 "Verdict: skipped" "${rehearse[@]}"
summary_has {quick,digests,nccl,kernels}": passed" "model: skipped" "under --shadow: passed"
expect 1 "" grep -hE "calling init: ($root/|/(usr/)?lib.*(openblas|jansson))" loaded.*
expect 0 "" grep -qE '^\| attention_grad +\| exact f32 .*% \|$' lockstep-results/kernels/kernels.out

# A wrong port fails each part that judges, and so do a missing driver and a broken NCCL.
expect 1 "Verdict: failed" "${rehearse[@]}" quick model digests \
    --port "$root/build/tests/faulty/faulty.so" --port-option defect=epsilon_ignored
summary_has {quick,model,digests}": failed" "but the CPU's is"
CUDASIM=driver=no expect 1 "Verdict: failed" "${rehearse[@]}" quick kernels
summary_has {quick,kernels}": failed"
CUDASIM=fail_name=ncclCommInit,fail_call=1 expect 1 "nccl: failed" "${rehearse[@]}" nccl
expect 1 "" grep ": passed" lockstep-results/summary.txt

# NVIDIA's libraries are found in wheels.
mkdir -p site/nvidia/{cu13,nccl}/lib
toolkit=$(dirname "$(ldd "$root/build/ports/cuda.so" | awk '/libcudart/ { print $3 }')")
ln -s "$toolkit"/lib{cudart,cublas,cublasLt}.so.* site/nvidia/cu13/lib
ln -s "$(find -L "$toolkit" /usr/lib/*-linux-gnu -maxdepth 1 -name libnccl.so.2 -print -quit)" \
    site/nvidia/nccl/lib/libnccl.so.2
LKS_PYTHON='' PYTHONPATH=$PWD/site expect 1 "timed out" "a bundle/run" --limit 1e-9 quick
summary_has "=> $PWD/site/nvidia/"{cu13/lib/lib{cudart,cublas,cublasLt},nccl/lib/libnccl}.so

# A suite that is cut short goes on where it stopped.
cases=(-- --quick --filter numerics/fill)
expect 0 "suite: passed" "${rehearse[@]}" suite "${cases[@]}"
cp lockstep-results.tar.gz first.tar.gz
expect 0 "suite: passed" "${rehearse[@]}" --continue first.tar.gz "${cases[@]}" --filter numerics/sum
expect 1 "" grep -q numerics/fill/ lockstep-results/suite/cases-0.out
expect 0 "" grep -q numerics/sum/ lockstep-results/suite/cases-0.out
expect 2 "it is not of" "a bundle/run" --continue first.tar.gz
expect 2 "cannot use 'everything'" "${rehearse[@]}" everything

mkdir bin
cat >bin/compute-sanitizer <<'END'
#!/bin/sh
echo '{"loss": 1}'
case $2 in
racecheck) echo "========= RACECHECK SUMMARY: 0 hazards displayed" ;;
synccheck) echo "========= ERROR SUMMARY: 2 errors" ;;
esac
[ -z "$HANG" ] || { echo $$ >"$HANG" && exec sleep 600; }
END
# It repeats Lockstep's steps at a fixed rate, but spoils the losses or the norms of two runs.
cat >bin/pytorch <<'END'
#!/bin/sh
results=$(dirname "$0")/../lockstep-results/step
case $4,$7 in
weights,*) mkdir -p "$(dirname "$6")" && cp -r "$5" "$6" ;;
eager,bf16) sed 's/"tokens_per_s": [^}]*/"tokens_per_s": 1e9/' "$results/fast-bf16.out" ;;
compiled,bf16) sed 's/"loss": /&1/' "$results/fast-bf16.out" ;;
eager,f32) sed 's/"grad_norm": /&1/' "$results/exact-f32.out" ;;
esac
END
chmod +x bin/*
LKS_PYTHON=bin/pytorch PATH=$PWD/bin:$PATH expect 1 "step: failed" "${rehearse[@]}" step sanitizer
summary_has "bf16 beside eager PyTorch: passed. Lockstep has 0.00 times PyTorch's 1000000000" \
    "bf16 beside compiled PyTorch: failed" "f32 beside eager PyTorch: failed"
summary_has "racecheck, gqa in fast bf16: passed" {sync,mem}"check, gqa in fast bf16: failed"

# The limits of the first verdict's parts leave a minute of ten to spare.
PYTHONPATH=$root/tests/bench expect 0 "" python3 -B -c \
    'from bundle.command import *; assert sum(PARTS[name][1] for name in FIRST_VERDICT) <= 540'

# A command that hangs is killed at its part's limit, and the next part still starts.
HANG=$PWD/hung PATH=$PWD/bin:$PATH expect 1 "suite: the chosen cases" \
    "${rehearse[@]}" --limit 1 sanitizer suite "${cases[@]}"
summary_has "sanitizer: timed out"
expect 1 "" kill -0 "$(cat hung)"
