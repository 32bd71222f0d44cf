#!/usr/bin/env bash
# test_subproject.sh BUILD: a project that fetches Lockstep gets its targets and none of its tests.
# Compiling the library once more is left to `./run test-long`.
# shellcheck source=tests/install/installed.sh
source "$(dirname "$0")/installed.sh"

cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.21)
project(consumer LANGUAGES C)
enable_testing()
include(FetchContent)
FetchContent_Declare(lockstep SOURCE_DIR "$root")
FetchContent_MakeAvailable(lockstep)
add_subdirectory(\${lockstep_DATA_DIR}/docs/example example)
add_subdirectory(\${lockstep_DATA_DIR}/docs/sample_port sample_port)
lockstep_add_conformance_tests(sample PORT sample QUICK)
END
expect 0 '' cmake -S . -B out -G Ninja -DLKS_MPI=OFF
expect 0 'Total Tests: 3' ctest --test-dir out -N
expect 1 '' grep -E '^(CHECK_|MPFR|CMAKE_CUDA|CPACK|CMAKE_BUILD_TYPE:STRING=.)' out/CMakeCache.txt

# Neither project's flags reach the other.
ninja -C out -t commands own_model >steps
expect 0 '-O3 -ffp-contract=off' grep ' -c .*/ref/base/fail\.c' steps
expect 0 spec/include grep ' -c .*/own_model\.c' steps
expect 1 '' grep -E '(-O3|-Wall).* -c .*/own_model\.c' steps

if [ -n "${LKS_LONG:-}" ]; then
    expect 0 '' cmake --build out
    expect 0 'out of 3' ctest --test-dir out --output-on-failure
fi
expect 1 "-ffast-math would change Lockstep's bits" cmake out -DCMAKE_C_FLAGS=-ffast-math
