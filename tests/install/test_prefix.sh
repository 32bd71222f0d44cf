#!/usr/bin/env bash
# test_prefix.sh BUILD: `cmake --install` gives all that CMake projects need, wherever it is moved.
# shellcheck source=tests/install/installed.sh
source "$(dirname "$0")/installed.sh"

expect 0 '' grep_source_paths "$build/cmake_install.cmake"
# Naming the one component leaves alone the manifest of a real installation, which root may own.
expect 0 '' cmake --install "$build" --component Unspecified --prefix first
prefix="$(pwd -P)/déjà moved"
mv first "$prefix"
check_program "$prefix"
check_modules "$prefix"

ln -s "$prefix/bin/lockstep" link
expect 0 numerics/swiglu ./link conform --quick --list

expect 0 '' cmake -S "$prefix/share/lockstep/docs/example" -B examples -G Ninja \
    -DCMAKE_PREFIX_PATH="$prefix"
expect 0 '' cmake --build examples
expect 0 'out of 2' ctest --test-dir examples --output-on-failure

PKG_CONFIG_LIBDIR=$prefix/$LIBDIR/pkgconfig pkg-config --cflags --libs lockstep >flags
expect 0 '' env LC_ALL=C xargs cc "$prefix/share/lockstep/docs/example/own_model.c" <flags

# asks VERSION: a project that needs this release or a later one of its series. It comes through a
# link, as it does to /usr/lib when PATH starts with /bin.
ln -s "$prefix/$LIBDIR" lib
asks() {
    mkdir -p "asks$1"
    cat >"asks$1/CMakeLists.txt" <<END
cmake_minimum_required(VERSION 3.21)
project(asks LANGUAGES NONE)
find_package(lockstep $1 REQUIRED CONFIG PATHS "$PWD/lib/cmake/lockstep" NO_DEFAULT_PATH)
message("\${lockstep_VERSION} in \${lockstep_DATA_DIR}")
END
    cmake -S "asks$1" -B "asks$1/out" -G Ninja
}
expect 0 "$RELEASE in $prefix/share/lockstep" asks "${RELEASE%%.*}"
expect 1 "version: $RELEASE" asks "${RELEASE%%.*}.999"
