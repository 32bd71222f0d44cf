/* Schedule cases: the named tables, their lowering and timing, and verdicts on damaged ones. */
#include "generator.h"
#include "seeded.h"

#include <stdlib.h>
#include <string.h>

static const char *const table_rules[] = {"SCH-7",  "SCH-8",  "SCH-9", "SCH-10",
                                          "SCH-11", "SCH-12", "SCH-13"};
static const char *const names[] = {
    "GPipe",         "1F1B",     "LoopedBFS", "Interleaved1F1B", "InterleavedZeroBubble",
    "ZBVZeroBubble", "DualPipeV"};

/* The sizes at which PyTorch makes a table too. */
static bool is_common(size_t s, int p, int v, int m)
{
    const int rounds = m / p > 1 ? m / p : 1;
    if (p == 1 || (s >= 2 && v == 1))
        return false;
    return s < 2 ? m >= p : s == 3 || s == 4 ? m % rounds == 0 : s == 6 ? m >= 2 * p : true;
}

static void add_question(generator *g, const char *question, size_t s, const int size[3],
                         const char *rules)
{
    json_t *description = parse("{'kind':'schedule','question':'%s','schedule':'%s','pp':%d,"
                                "'stages_per_rank':%d,'microbatches':%d}",
                                question, names[s], size[0], size[1], size[2]);
    if (strcmp(question, "timing") == 0)
        extend(description, "{'costs':%s}", (size[0] + size[2]) % 2 ? "[1,1,1,0]" : "[3,4,2,1]");
    const bool quick = size[1] <= 2 && (size[0] == 2 ? size[2] == 5 : size[0] == 4 && size[2] == 8);
    add_case(g, description, ANY | ENGINE | (quick ? QUICK : 0), rules, "%s-p%d-v%d-m%d",
             lowered(names[s]), size[0], size[1], size[2]);
}

static void make_named(generator *g, const char *section, const char *question, const char *rules)
{
    static const int ranks[] = {1, 2, 3, 4, 8}, microbatches[] = {1, 2, 3, 5, 8, 16};
    const bool tables = strcmp(question, "table") == 0, common = !strstr(section, "more");
    begin_section(g, section);
    for (size_t s = 0; s < LKS_COUNT(names); s++) {
        char cited[64];
        (void)snprintf(cited, sizeof cited, "%s %s", tables ? table_rules[s] : "", rules);
        const int least = s < 5 ? 1 : 2, most = s < 2 ? 1 : s < 5 ? 3 : 2;
        for (int v = least; v <= most; v++) {
            for (size_t i = 0; i < LKS_COUNT(ranks) * LKS_COUNT(microbatches); i++) {
                const int size[] = {ranks[i / 6], v, microbatches[i % 6]};
                if (is_common(s, size[0], v, size[2]) == common && (tables || v < 3))
                    add_question(g, question, s, size, cited);
            }
        }
    }
}

enum { MOST_CELLS = 128, CSV_BYTES = 4096 };

typedef enum damage { NONE, DROPPED, DOUBLED, SWAPPED, LAST_FIRST, RENUMBERED, DAMAGES } damage;

/* Appends one row, with the damage done at a seeded place. */
static void put_row(char *csv, const lks_schedule *schedule, int32_t rank, damage harm,
                    uint64_t *random)
{
    size_t count = 0;
    const lks_action *row = lks_schedule_row(schedule, rank, &count);
    const size_t at = (size_t)lks_seeded_below(random, (int64_t)count - 1);
    for (size_t i = 0; i < count; i++) {
        lks_action action = row[harm == SWAPPED && (i == at || i == at + 1) ? 2 * at + 1 - i
                                : harm == LAST_FIRST ? (i + count - 1) % count
                                                     : i];
        action.microbatch += harm == RENUMBERED && i == at && action.microbatch >= 0;
        char cell[LKS_ACTION_TEXT_BYTES];
        lks_action_text(&action, cell, sizeof cell);
        const int times = i != at ? 1 : harm == DROPPED ? 0 : harm == DOUBLED ? 2 : 1;
        for (int n = 0; n < times; n++)
            (void)snprintf(csv + strlen(csv), CSV_BYTES - strlen(csv), "%s,", cell);
    }
    csv[strlen(csv) - 1] = '\n';
}

static void add_verdict(generator *g, const char *csv, unsigned flags, const char *rules,
                        const char *name)
{
    json_t *description = parse("{'kind':'schedule','question':'verdict'}");
    json_object_set_new(description, "csv", json_string(csv));
    add_case(g, description, ANY | ENGINE | flags, rules, "%s", name);
}

static void add_damaged(generator *g, size_t s, int ranks, bool lower)
{
    static const char *const harms[][2] = {
        {"whole", "SCH-15 SCH-21"},      {"dropped", "SCH-15 SCH-18 SCH-19"},
        {"doubled", "SCH-15 SCH-19"},    {"swapped", "SCH-16 SCH-20 SCH-21"},
        {"last_first", "SCH-16 SCH-19"}, {"renumbered", "SCH-14 SCH-15"}};
    lks_error error;
    lks_schedule *table = NULL, *issued = NULL;
    if (lks_schedule_generate(names[s], ranks, 0, 4, &table, &error) != LKS_OK ||
        lks_schedule_lower(table, &issued, &error) != LKS_OK)
        abort();
    for (int trial = 0; trial < DAMAGES + 2; trial++) {
        const damage harm = trial < DAMAGES ? (damage)trial : SWAPPED;
        uint64_t random = lks_mix(s * 8 + (size_t)ranks, (uint64_t)trial);
        char csv[CSV_BYTES] = "", name[96];
        for (int32_t rank = 0; rank < ranks; rank++)
            put_row(csv, lower ? issued : table, rank, rank == trial % ranks ? harm : NONE,
                    &random);
        (void)snprintf(name, sizeof name, "%s-p%d%s-%s%d", lowered(names[s]), ranks,
                       lower ? "-lowered" : "", harms[harm][0], trial);
        add_verdict(g, csv, 0, harms[harm][1], name);
    }
    lks_schedule_free(table);
    lks_schedule_free(issued);
}

static void make_verdicts(generator *g)
{
    static const char *const written[][3] = {
        {"any_placement", "SCH-5", "1F0,2F0,2B0,1B0\n0F0,0B0\n"},
        {"stage_on_two_ranks", "SCH-14", "0F0,1B0,0B0\n1F0\n"},
        {"input_without_weight", "SCH-15", "0F0,0I0\n"},
        {"backward_and_weight", "SCH-15", "0F0,0B0,0W0\n"},
        {"weight_before_input", "SCH-16", "0F0,0W0,0I0\n"},
        {"overlap_needs_itself", "SCH-17", "(0F0;0B0)OVERLAP_F_B\n"},
        {"overlap", "SCH-17", "0F0,(0F1;0B0)OVERLAP_F_B,0B1\n"},
        {"missing_receive", "SCH-18", "0F0,0SEND_F0,0RECV_B0,0B0\n1F0,1B0,1SEND_B0\n"},
        {"transfer_within_a_rank", "SCH-18", "0F0,0SEND_F0,1RECV_F0,1F0,1B0,0B0\n"},
        {"compute_after_reshard", "SCH-19", "0UNSHARD,0F0,0RESHARD,0B0\n"},
        {"early_reduction", "SCH-19", "0F0,0I0,0REDUCE_GRAD,0W0\n"},
        {"crossed_messages", "SCH-20",
         "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
         "1RECV_F1,1RECV_F0,1F0,1F1,1B0,1SEND_B0,1B1,1SEND_B1\n"},
        {"deadlock", "SCH-21", "0F0,0B0,0F1,0B1\n1F1,1B1,1F0,1B0\n"},
        {"needs_buffering", "SCH-21",
         "0F0,0SEND_F0,0F1,0SEND_F1,0RECV_B0,0B0,0RECV_B1,0B1\n"
         "1RECV_F0,1F0,1B0,1SEND_B0,1RECV_F1,1F1,1B1,1SEND_B1\n"},
    };
    begin_section(g, "schedules/verdicts");
    for (size_t i = 0; i < LKS_COUNT(written); i++)
        add_verdict(g, written[i][2], QUICK, written[i][1], written[i][0]);
    for (size_t s = 0; s < LKS_COUNT(names); s++) {
        for (int variant = 0; variant < 4; variant++)
            add_damaged(g, s, 2 + variant / 2, variant % 2 == 1);
    }
}

void make_schedule_cases(generator *g)
{
    make_named(g, "schedules/tables", "table", "SCH-6 SCH-1");
    make_named(g, "schedules/more_tables", "table", "SCH-6");
    make_named(g, "schedules/lowered", "lowered", "SCH-22 SCH-23 SCH-24");
    make_named(g, "schedules/timing", "timing", "SCH-26 SCH-27");
    make_verdicts(g);
}
