#!/usr/bin/env bash
# test_exports.sh BUILD: the library exports what the public headers declare, and nothing else.
# shellcheck source=tests/install/installed.sh
source "$(dirname "$0")/installed.sh"
library=$build/liblockstep.so.$RELEASE

expect 0 "soname: [liblockstep.so.${RELEASE%%.*}]" env LC_ALL=C readelf -d "$library"

# Every function that is not inline, marked LKS_API or not. lks_port_v1 is each port's to define.
printf '#include "%s"\n' "$root"/spec/include/lockstep/*.h >all.c
expect 0 '' gcc -I "$root/spec/include" -fsyntax-only -aux-info prototypes all.c
grep -F "$root/spec/include/" prototypes | grep -F '*/ extern ' |
    sed -E 's/.*\*\/ extern [^(]*[ *](\w+) \(.*/\1/' | grep -vx lks_port_v1 | sort >declared
expect 0 lks_engine_step cat declared
expect 1 '' grep -v ^lks_ declared

# Each is a function with a symbol version. The only other entries are the versions themselves.
nm -D --defined-only "$library" | grep -vE ' A LOCKSTEP_[0-9.]+$' |
    sed -E 's/^\w+ T (\w+)@@LOCKSTEP_[0-9.]+$/\1/' | sort >exported
expect 0 '' diff declared exported
