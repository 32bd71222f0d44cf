#!/usr/bin/env bash
# test_interface.sh BUILD: all that release 0.1.0 declared, exported or expected is still as it was.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"
export LC_ALL=C

# declarations FOLDER: a line for each constant, type and function of those headers, with its value,
# fields or parameters. gcc prints them so for Go.
declarations() {
    printf '#include "%s"\n' "$1"/lockstep/*.h >all.c
    gcc -std=c11 -I "$1" -c all.c -fdump-go-spec=dump
    sed 's|^// ||' dump | grep -iE '^(const|type|func) _lks_' |
        grep -vE '^const _LKS_(SPEC_VERSION|FIXTURES_FORMAT|RELEASE_)' |
        sed -E 's/ Godump_[0-9]+_pad [^;]*;//g' | sort -u
}
declarations "$root/tests/released/0.1.0/include" >old
declarations "$root/spec/include" >new
expect 0 'const _LKS_OP_ADAMW = 24' cat old

# A struct may have grown at its end if it begins with its size, or if only the library makes it.
comm -23 old new | while read -r line; do
    [[ $line == *'struct { size '* || $line == 'type _lks_report '* ]] &&
        grep -qF "${line%\}}" new || echo "$line"
done >changed
expect 0 '' diff /dev/null changed

# The first version of the symbols is those functions. A program that needs a later one does not
# start on the released library.
sed -n 's/^func _\(\w*\) .*/\1/p' old | grep -vx lks_port_v1 | sort >declared
nm -D --defined-only "$1/liblockstep.so" | sed -n 's/.* T \(\w*\)@@LOCKSTEP_1$/\1/p' | sort >exported
expect 0 '' diff declared exported

# CNF-4, across versions too: the 6,782 cases of spec 1.0 have their digests.
grep -hv '"since":' "$root"/fixtures/*/*.jsonl |
    sed -n 's/^{"name":"\([^"]*\)".*"digest":"\([^"]*\)"}$/\1 \2/p' | sort >digests
expect 0 f4a52140310fb38b5f2755bfa9650c8de46fd499e5e02d05df8032ef7f37c69e sha256sum digests
