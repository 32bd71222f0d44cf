#!/usr/bin/env bash
# CNF-4: expected values change only with the spec's version.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"
unset LKS_BASE

check=$root/.ci/expected-values
cases=fixtures/numerics/fill.jsonl
mkdir -p spec/include/lockstep fixtures/numerics
cp "$root"/spec/*.md spec
cp "$root/spec/include/lockstep/version.h" spec/include/lockstep
head -n 3 "$root/$cases" >$cases
git init -q .
git add .
git -c user.name=test -c user.email=test@example.invalid commit -qm base

expect 2 'no change to check' "$check" HEAD
expect 2 'no commit' "$check" nowhere
cp "$root/$cases" $cases
expect 0 'No expected value' "$check" HEAD
sed -i '2s/"digest":"./"digest":"x/; 3d' $cases
expect 1 '2 cases changed' "$check" HEAD
git -c user.name=test -c user.email=test@example.invalid commit -qam change
git update-ref refs/remotes/origin/main HEAD
expect 1 '2 cases changed' "$check"
git reset -q HEAD^
sed -i 's/VERSION ".*"/VERSION "99.0"/' spec/include/lockstep/version.h
expect 0 'now 99.0' "$check" HEAD
sed -i '1s/NUM-21/NUM-999/' $cases
expect 1 'does not have: NUM-999' "$check" HEAD
