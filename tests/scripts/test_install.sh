#!/usr/bin/env bash
# .ci/install asks for what is missing and nothing else. It runs here among stand-ins for the tools.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"

mkdir bin
ln -s "$(command -v bash)" "$(command -v env)" bin
stand_in() {
    printf '#!/usr/bin/env bash\n%s\n' "${2:-}" >"bin/$1"
    chmod +x "bin/$1"
}
install() { PATH=$PWD/bin "$root/.ci/install" "$@"; }

stand_in id 'echo 0'
stand_in gcov
stand_in perl
expect 1 'then run this again: lcov' install coverage
stand_in apt-cache
stand_in apt-get 'echo "$*" >>asked'
expect 0 'Installing lcov' install coverage
expect 0 '--no-install-recommends lcov' cat asked
stand_in id 'echo 1000'
expect 1 'Please install' install coverage
stand_in sudo 'echo "sudo $*" >>asked'
expect 0 'Installing lcov (with sudo)' install coverage
expect 0 'sudo apt-get update' cat asked
rm asked
stand_in lcov
expect 0 '' install coverage
expect 0 '' test ! -e asked
expect 2 "no job called 'bild'" "$root/run" bild
