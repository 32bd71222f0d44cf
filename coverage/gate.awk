# awk -v root=PREFIX -f gate.awk THRESHOLDS CHANGED_LINES LCOV_TRACEFILE
# Prints each folder's coverage and the verdicts, and exits 1 if one is under its threshold.

FILENAME == ARGV[1] {
    if (NF == 2 && $1 !~ /^#/)
        least[$1] = $2
    next
}

FILENAME == ARGV[2] {
    changed[$0] = 1
    split($0, part, "/")
    if (part[1] == "ref" || part[1] == "gpu")
        touched[part[1]] = 1
    next
}

/^SF:/ {
    file = substr($0, 4)
    if (index(file, root) == 1)
        file = substr(file, length(root) + 1)
    split(file, part, "/")
    measured[part[1]] = 1
    folder = part[1] "/" part[2]
    if (!(folder in seen))
        folders[++folder_count] = folder
    seen[folder] = 1
}

/^DA:/ {
    split(substr($0, 4), field, ",")
    count("lines", field[2] > 0)
    if ((file ":" field[1]) in changed) {
        count("changed_lines", field[2] > 0)
        if (field[2] <= 0)
            untested = untested "  " file ":" field[1] "\n"
    }
}

/^BRDA:/ {
    last = split($0, field, ",")
    count("branches", field[last] + 0 > 0)
}

function count(kind, ran) {
    total[kind]++
    hit[kind] += ran
    total[kind, folder]++
    hit[kind, folder] += ran
}

# Rounded down, so that a figure that fails never reads as its threshold.
function percent(key) {
    return total[key] ? sprintf("%.1f%%", int(1000 * hit[key] / total[key]) / 10) : "-"
}

function judge(kind, may_be_empty,    passed) {
    passed = (kind in least) && (total[kind] || may_be_empty) &&
             100 * hit[kind] >= least[kind] * total[kind]
    printf "%-14s %7s (%d of %d), needs %s%%: %s\n", kind, percent(kind), hit[kind], total[kind],
           least[kind], passed ? "ok" : "FAILED"
    return passed
}

END {
    printf "%-16s %7s %9s\n", "", "lines", "branches"
    for (i = 1; i <= folder_count; i++)
        printf "%-16s %7s %9s\n", folders[i], percent("lines" SUBSEP folders[i]),
               percent("branches" SUBSEP folders[i])
    passes = judge("lines") + judge("branches")
    if (judge("changed_lines", 1))
        passes++
    else
        printf "Changed lines that no test runs:\n%s", untested
    # Lines that were never compiled are in no report, so they would count as 0 of 0.
    for (tree in touched) {
        if (!(tree in measured)) {
            printf "FAILED: %s/ has changed, but was not built here\n", tree
            passes = 0
        }
    }
    exit (passes != 3)
}
