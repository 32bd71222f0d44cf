#!/usr/bin/env bash
# The check of rules against citations fails in both directions.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"

mkdir spec tests ref
expect 1 'there are no rules' "$root/.ci/rules" .
printf '**ABC-1.** One.\n\n**ABC-10.** Ten, which is not ABC-1.\n' >spec/abc.md
echo '/* ABC-10, with SHA-256 */' >tests/test_a.c
echo '/* ABC-1 */' >ref/a.c
expect 1 'spec/abc.md:1: no test cites ABC-1' "$root/.ci/rules" .
echo '/* ABC-1 */' >>tests/test_a.c
expect 0 '2 rules' "$root/.ci/rules" .
echo '/* XYZ-3 */' >>ref/a.c
expect 1 'ref/a.c:2: cites XYZ-3, but spec/ has no such rule' "$root/.ci/rules" .
echo '**ABC-1.** Again.' >spec/other.md
expect 1 'ABC-1 is already defined at spec/abc.md:1' "$root/.ci/rules" .
