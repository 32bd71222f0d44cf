#!/usr/bin/env bash
# test_headers.sh BUILD: each public header stands alone, as C11 and as C++17, and has C linkage.
# shellcheck source=tests/install/installed.sh
source "$(dirname "$0")/installed.sh"
requires c++

for header in "$root"/spec/include/lockstep/*.h; do
    name=$(basename "$header" .h)
    # The second inclusion tries the guard.
    printf '#include <lockstep/%s.h>\n' "$name" "$name" >"$name.c"
done
strict=(-I "$root/spec/include" -Wall -Wextra -Wconversion -Wshadow -Wundef -pedantic -Werror)
expect 0 '' cc -std=c11 -Wstrict-prototypes "${strict[@]}" -fsyntax-only ./*.c
expect 0 '' c++ -x c++ -std=c++17 "${strict[@]}" -fsyntax-only ./*.c

# A function outside `extern "C"` would be asked for under another name.
{
    cat ./*.c
    nm -D --defined-only "$build/liblockstep.so" |
        sed -n 's/.* T \(lks_[a-z0-9_]*\).*/auto *\1_address = \&\1;/p'
} >all.cpp
expect 0 '' c++ -std=c++17 -I "$root/spec/include" -c all.cpp
expect 0 ' U lks_engine_step' nm -u all.o
expect 1 '' grep ' _Z' <(nm -u all.o)
