#!/usr/bin/env bash
# The coverage gate passes at each threshold and fails just under it.
# shellcheck source=tests/scripts/testing.sh
source "$(dirname "$0")/testing.sh"

# gate LINES BRANCHES FIRST LAST: of 1000 lines and branches so many ran; FIRST to LAST changed.
gate() {
    {
        echo SF:/project/ref/base/a.c
        seq 1000 | awk -v lines="$1" -v branches="$2" '{
            print "DA:" $1 "," ($1 <= lines) * 7
            print "BRDA:" $1 ",0,0," ($1 <= branches ? 3 : $1 % 2 ? "-" : 0)
        }'
    } >lcov.info
    seq -f 'ref/base/a.c:%g' "$3" "$4" >changed
    awk -v root=/project/ -f "$root/coverage/gate.awk" "$root/coverage/thresholds" changed lcov.info
}
expect 0 '90.0% (9 of 10), needs 90%: ok' gate 950 850 942 951
expect 1 '94.9% (949 of 1000), needs 95%: FAILED' gate 949 850 1 0
expect 1 '84.9% (849 of 1000), needs 85%: FAILED' gate 950 849 1 0
expect 1 'ref/base/a.c:951' gate 950 850 943 951
expect 0 '(0 of 0), needs 90%: ok' gate 1000 1000 1001 1010
expect 1 '(0 of 0), needs 95%: FAILED' \
    awk -f "$root/coverage/gate.awk" "$root/coverage/thresholds" changed /dev/null
echo gpu/fast/a.cu:1 >changed
expect 1 'gpu/ has changed, but was not built' \
    awk -v root=/project/ -f "$root/coverage/gate.awk" "$root/coverage/thresholds" changed lcov.info

unset LKS_BASE
mkdir project
cd project
export GIT_CONFIG_GLOBAL=/dev/null
git init -q
git config user.name test
git config user.email test@example.invalid
seq 10 >a.c
seq 100 120 >old.c
git add .
git commit -qm base
git tag base
sed -i '2d; 5s/.*/++ five\nmore/; 9s/.*/nine/' a.c
git mv old.c renamed.c
git commit -qam change
echo new >'new file.h'
changed() { echo "[$("$root/coverage/changed-lines" "$@" | paste -sd ' ')]"; }
expect 0 '[a.c:4 a.c:5 a.c:9 new file.h:1]' changed base
LKS_BASE=base expect 0 '[a.c:4 a.c:5 a.c:9 new file.h:1]' changed
expect 2 "'absent' is no commit" "$root/coverage/changed-lines" absent
expect 0 '[new file.h:1]' changed
git update-ref refs/remotes/origin/main base
expect 0 '[a.c:4 a.c:5 a.c:9 new file.h:1]' changed

# As on a push, where origin/main is HEAD: no check may compare a commit with itself.
git update-ref refs/remotes/origin/main HEAD
expect 0 '[new file.h:1]' changed
rm 'new file.h'
expect 0 '[a.c:4 a.c:5 a.c:9]' changed
expect 2 'no change to check' "$root/coverage/changed-lines" HEAD
git checkout -q base
expect 0 '[a.c:1 a.c:2 ' changed
