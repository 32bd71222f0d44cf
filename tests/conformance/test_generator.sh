#!/usr/bin/env bash
# test_generator.sh MAKE_CASES: the committed cases are what the generator makes (CNF-1).
# That they then keep their digests (CNF-4) is tested in scripts/test_expected_values.sh.
generator=$(realpath "$1")
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/../scripts/testing.sh"

# The generator keeps the digests that it finds for large cases. The long tests compute them all.
[ -n "${LKS_LONG:-}" ] || cp -r "$root"/fixtures/. .
"$generator" .
for file in suite.json */*.jsonl; do
    if ! cmp "$file" "$root/fixtures/$file"; then
        echo "If the change is meant, run: $generator $root/fixtures"
        exit 1
    fi
done
