# shellcheck shell=bash
# What the scripts share: building a preset, running its tests, and finding Python. Set `root` first.
: "${root:?}"
cores=$(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)

# build PRESET [TARGET...]
build() {
    local preset=$1
    shift
    case $preset in
    asan | clang*) "$root/.ci/install" build clang ;;
    *) "$root/.ci/install" build ;;
    esac
    # These presets are built only to be tested.
    case $preset in
    asan | tsan | coverage) "$root/.ci/install" mpi ;;
    esac
    configure "$preset"
    cmake --build "$(build_folder "$preset")" --target "${@:-all}" >&2
}

# configure PRESET: silent unless it fails.
configure() {
    local log
    if ! log=$(cd "$root" && cmake --preset "$1" ${LKS_WERROR:+"-DLKS_WERROR=$LKS_WERROR"} 2>&1); then
        echo "$log" >&2
        return 1
    fi
    # When a compiler changes, CMake starts again without the preset: no sanitizer would be on.
    if [[ $log == *"require your cache to be deleted"* ]]; then
        rm -r "$(build_folder "$1")"/{CMakeCache.txt,CMakeFiles}
        configure "$1"
    fi
}

build_folder() {
    if [ "$1" = release ]; then echo "$root/build"; else echo "$root/build/$1"; fi
}

# run_tests PRESET [CTEST ARGUMENTS]
run_tests() {
    local preset=$1
    shift
    (cd "$root" && ctest --preset "$preset" --parallel "$cores" "$@")
}

# use_python REQUIREMENTS...: sets `python` to an interpreter that has them.
use_python() {
    python=${LKS_PYTHON:-$root/build/venv/bin/python}
    [ -z "${LKS_PYTHON:-}" ] || return 0
    if ! "$python" -c 'import pip' 2>/dev/null; then
        "$root/.ci/install" python
        python3 -m venv --clear "$root/build/venv"
    fi
    local list stamp
    for list in "$@"; do
        stamp=$root/build/venv/installed-${list//\//-}
        if ! cmp -s "$root/$list" "$stamp"; then
            echo "Installing in build/venv: $(grep -v '^#' "$root/$list" | xargs)" >&2
            "$python" -m pip install --quiet --requirement "$root/$list" >&2
            cp "$root/$list" "$stamp"
        fi
    done
}
