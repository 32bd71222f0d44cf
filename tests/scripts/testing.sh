# shellcheck shell=bash
# What the scripts' tests share: `root`, an empty working folder, and `expect`.
set -euo pipefail
# shellcheck disable=SC2034
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# expect STATUS TEXT COMMAND...: the command ends with that status, and prints that text.
expect() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    if [ "$status" != "$1" ] || [[ $output != *"$2"* ]]; then
        printf 'line %s: wanted status %s and "%s", got %s:\n%s\n' \
            "${BASH_LINENO[0]}" "$1" "$2" "$status" "$output"
        exit 1
    fi
}
