#!/usr/bin/env bash
# A preset keeps its flags in a build folder that was made with another compiler.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"
# shellcheck source=.ci/tools.sh
source "$root/.ci/tools.sh"

# Any linker will do here, and `./run test` does not install that one.
sed 's/-fuse-ld=lld//' "$root/CMakePresets.json" >CMakePresets.json
root=$PWD
printf 'cmake_minimum_required(VERSION 3.21)\nproject(empty C)\n' >CMakeLists.txt
ln -s "$(command -v gcc)" other-gcc
cmake -G Ninja -B build/coverage -DCMAKE_C_COMPILER="$PWD/other-gcc" >/dev/null
configure coverage
expect 0 --coverage grep ^CMAKE_C_FLAGS: build/coverage/CMakeCache.txt
