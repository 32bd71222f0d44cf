# shellcheck shell=bash
# What the tests of installing share. CTest sets LIBDIR, RELEASE, HAS_CUDA and HAS_MPI.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/testing.sh"
build=$1
unset LD_LIBRARY_PATH

# requires COMMAND...: skips the test without them.
requires() {
    for tool in "$@"; do
        command -v "$tool" >/dev/null || { echo "Skipped: this needs $tool" && exit 77; }
    done
}

# grep_source_paths ARGUMENT...: finds a path that starts at the source's or the build's folder.
grep_source_paths() { LC_ALL=C grep -P "(^|[^\\w./}]|-[IL])(\\Q$root\\E|\\Q$build\\E)/" "$@"; }

digest() { "$@" --json | sed -n 's/.*"digest": "\([0-9a-f]\{64\}\)".*/\1/p' | grep .; }

# check_program PREFIX: the program runs on what is under the prefix, and on nothing else.
check_program() {
    local lockstep=$1/bin/lockstep data=$1/share/lockstep/fixtures spec
    spec=$(sed -n 's/^ *"spec": "\(.*\)",$/\1/p' "$data/suite.json")
    expect 0 "lockstep $RELEASE (spec $spec," "$lockstep" --version
    expect 0 "liblockstep.so.${RELEASE%%.*} => $1/" ldd "$lockstep"
    expect 1 '' grep_source_paths -rI "$1"
    expect 0 'Verdict: conformant' "$lockstep" conform --quick --max-cost 0

    local run=(--model "$data/models/demo" --data "$data/data/text.txt" --seq-len 16 --steps 2)
    local here there
    here=$(digest "$build/lockstep" train "${run[@]}")
    there=$(digest "$lockstep" train "${run[@]}" --pp 2 --dp 2)
    expect 0 '' test "$here" = "$there"

    # The source's fixtures are there all along, and must not stand in.
    mv "$data" "$data.gone"
    expect 2 share/lockstep/fixtures/suite.json "$lockstep" conform --quick
    mv "$data.gone" "$data"
}

# check_modules PREFIX: the program needs no optional module, and finds each one under the prefix.
# This takes them away.
check_modules() {
    local lockstep=$1/bin/lockstep data=$1/share/lockstep/fixtures modules=$1/$LIBDIR/lockstep
    expect 1 '' grep -E '^\s*lib(mpi|cudart|cublas|nccl)' <(ldd "$lockstep")

    # A plan opens the port, and needs no device.
    local cuda=("$lockstep" plan --model "$data/models/demo" --port cuda)
    if [ "$HAS_CUDA" = 0 ]; then
        expect 2 'no CUDA port' "${cuda[@]}"
        install -D "$build/ports/sample.so" "$modules/ports/cuda.so"
    fi
    expect 0 '' "${cuda[@]}"

    # An emptied module shows where the program looks, and starts no MPI.
    local mpi=("$lockstep" train --model "$data/models/demo" --data "$data/data/text.txt" --steps 1
        --transport mpi)
    if [ "$HAS_MPI" = 1 ]; then
        expect 0 libmpi ldd "$modules/transports/mpi.so"
        expect 1 '' grep 'not found' <(LC_ALL=C ldd "$modules/transports/mpi.so")
        : >"$modules/transports/mpi.so"
        expect 2 "cannot load the MPI transport ($1/" "${mpi[@]}"
    fi

    rm -r "$modules"
    expect 2 'no CUDA port' "${cuda[@]}"
    expect 2 'no MPI transport' "${mpi[@]}"
}
