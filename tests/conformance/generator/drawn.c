/* The cases that tests/conformance/draw chose among the launches of real jobs (CNF-58). A row of
 * drawn.txt has the operation, size, type, profile and lengths, and then the names of variants. */
#include "sized.h"

#include <inttypes.h>
#include <lockstep/operations.h>
#include <lockstep/scalar.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_VARIANTS = 4 };

/* clang-format off */
#define HANDLED(name, json, rule) {name, .fields = "{" json "}", .rules = (rule)}
#define STARTS(name, recipe, length) {name, "{'starts':{'values':'" recipe "','axis':1,'bound':" #length "}}"}

/* Beside those that other cases have too. */
static const variant own[] = {
    HANDLED("reused", "'reuse':'copy'", "CNF-38"),
    HANDLED("rewritten", "'reuse':'launch'", "CNF-38"),
    HANDLED("gathered", "'reuse':'all_gather'", "CNF-38"),
    HANDLED("received", "'reuse':'transfer'", "CNF-38"),
    HANDLED("patched", "'reuse':'all_gather','earlier':'few'", "CNF-38"),
    HANDLED("rescaled", "'reuse':'launch','earlier':'coarse'", "CNF-38"),
    HANDLED("moved", "'reuse':'copy','earlier':'moved'", "CNF-38"),
    HANDLED("shifted", "'shift':1", "NUM-46"),
    HANDLED("shifted_8", "'shift':8", "NUM-46"),
    HANDLED("beyond_4g", "'offset':4295000000", "CNF-37"),
    HANDLED("queued", "'queued':1", "CNF-51"),
    HANDLED("sampled", "'sampled':true", "CNF-36"),
    HANDLED("limit", "'whole':[3000000000,-1]", "NUM-20"),
    {"masked", "{'dy':{'axis':1,'run':2},'do':{'axis':1,'run':130}}"},
    {"lone_dy", "{'dy':{'axis':1,'run':1,'every':11},'do':{'axis':1,'run':1,'every':150}}"},
    {"lone_labels", "{'labels':{'axis':1,'run':1,'every':50,'run_value':-100}}"},
    {"certain", "{'logits':{'values':'confident','scale':2},'labels':{'values':'predicted'}}"},
    {"cold", "{'counts':{'bound':3,'axis':2,'run':1,'every':8}}"},
    {"frequent_id", "{'ids':{'axis':1,'run':700,'run_value':13}}"},
    {"dropped", "{'factor':{'mean':'nan'}}"},
    {"unclipped", "{'factor':{'mean':1}}"},
    STARTS("short_documents", "documents", 5),
    STARTS("chats", "documents", 90),
    STARTS("one_document", "even_documents", 100000),
    STARTS("late_document", "two_documents", 77),
    {"zero_x", "{'x':{'values':'zeros'},'a':{'values':'zeros'},'b':{'values':'zeros'}}"},
    {"zero_lines", "{'x':{'axis':1,'run':2},'lines':{'axis':1,'run':130}}"},
    {"wide_x", "{'x':{'values':'wide'},'lines':{'values':'wide'}}"},
    {"massive", "{'x':{'values':'massive'},'a':{'values':'massive'},'lines':{'values':'massive'}}"},
    {"wide_dy", "{'dy':{'values':'wide','scale':1e-12}}"},
    {"few_units", "{'dy':{'scale':1e-12}}", .rules = "NUM-20"},
    {"initial_weight", "{'weight':{'values':'zeros','mean':1},'bias':{'values':'zeros'}}"},
    {"near_epsilon", "{'x':{'values':'normal','scale':2e-3},'a':{'values':'normal','scale':2e-3},'b':{'scale':1e-3}}"},
    {"saturated", "{'weights':{'values':'wide','scale':1e-9,'positive':true}}"},
    {"negative_logits", "{'logits':{'mean':-9}}"},
    {"huge_scores", "{'q':{'values':'normal','mean':48},'k':{'values':'normal','scale':0.05,'mean':48}}"},
    {"borders", "{'labels':{'values':'borders'},'ids':{'values':'borders'}}"},
    {"no_rate", .fields = "{'real':[1,1,0.1,0.95,0.05,0,0.3,1e-8]}"},
    {"untouched", "{'gradient':{'values':'zeros'},'first_moment':{'values':'zeros'},'second_moment':{'values':'zeros'}}"},
    {"scaled_up", "{'factor':{'mean':37}}", "{'real':[37,0.99997,0.1,0.95,0.05,3e-4,0.7,1e-8]}", "TRN-30"},
    {"few_labels", "{'labels':{'axis':1,'run':8,'run_value':-100}}"},
    {"zero_weight", "{'weight':{'values':'zeros'}}"},
    {"many_ties", "{'logits':{'values':'counts'}}"},
    {"far_apart", "{'logits':{'values':'spread'}}"},
    {"overfull", "{'choices':{'values':'distinct','bound':8}}"},
    {"uneven_load", "{'choices':{'values':'tokens'}}"},
    {"gaps", "{'places':{'values':'bad_ids'},'sources':{'values':'bad_ids'}}"},
    {"skewed", "{'counts':{'values':'tokens'}}"},
    {"some_idle", "{'counts':{'axis':1,'run':1}}"}};
static const variant *const shared[] = {&counted, &with_bias, &padded, &confident, &sink,
                                        &others, &backwards, &normalised, &twice};
/* clang-format on */

static const variant *variant_named(lks_op op, const char *name)
{
    for (size_t i = 0; i < LKS_COUNT(own) + LKS_COUNT(shared); i++) {
        const variant *one = i < LKS_COUNT(own) ? &own[i] : shared[i - LKS_COUNT(own)];
        if (strcmp(one->name, name) == 0)
            return one;
    }
    for (int64_t i = 0;; i++) {
        const variant *one = training_values_of(op, i);
        require(one, name, "drawn.txt names no such variant");
        if (strcmp(one->name, name) == 0)
            return one;
    }
}

/* The operands of a variant that depends on the size, or "" for any other. */
static lks_error fitted_operands(const char *name, const sized *row)
{
    const int64_t window = extent_of(row, 'L'), chosen = extent_of(row, 'K');
    lks_error operands = {""};
    /* Each query also favours the first key beyond its window, or the last within ("near"). The
     * documents are long, or just long enough to be cut ("snug"). */
    const int64_t distance = window - (*name == 'n');
    if (strstr(name, "echo"))
        lks_error_set(&operands,
                      "{'q':{'cycle':%" PRId64 "},'k':{'cycle':%" PRId64 "},"
                      "'starts':{'values':'even_documents','axis':1,'bound':%" PRId64 "}}",
                      distance, distance, *name == 's' ? window + 1 : 2 * window + 100);
    /* The last within, in a document that starts off a tile and outlasts the window. */
    if (strcmp(name, "late_echo") == 0)
        lks_error_set(&operands,
                      "{'q':{'cycle':%" PRId64 "},'k':{'cycle':%" PRId64 "},"
                      "'starts':{'values':'two_documents','axis':1,'bound':77}}",
                      window - 1, window - 1);
    /* As at position 0 under YaRN: no sines, and cosines of 1.125. */
    if (strcmp(name, "unturned") == 0)
        lks_error_set(&operands, "{'table':{'scale':0,'run':%" PRId64 ",'run_value':%d}}",
                      extent_of(row, 'D') / 2, 0x3f900000);
    /* Runs of neighbouring positions, as an expert has that most of them choose. */
    if (strcmp(name, "in_order") == 0)
        lks_error_set(&operands,
                      "{'sources':{'values':'ascending','axis':1,'run':5,'bound':%" PRId64
                      ",'cycle':%" PRId64 "}}",
                      chosen, extent_of(row, 'M'));
    /* Two huge terms cancel, so the least error of a sum shows even in bf16. */
    if (strcmp(name, "cancelled") == 0 || strcmp(name, "opposed") == 0)
        lks_error_set(&operands,
                      "{'*':{'values':'opposed','bound':%d},'bias':{},"
                      "'weight':{'values':'mirrored','axis':%d}}",
                      *name == 'c' ? 16 : 45,
                      (*axes_of(row->op) == 'M') + !strstr(lks_op_name(row->op), "grad"));
    return operands;
}

static void add_row(generator *g, char *words)
{
    /* With a seed of its own, a row is not dropped as a repeat of the other profile's. */
    lks_error seed;
    lks_error_set(&seed, "{'seed':%d}", (int)(lks_random_key(0, words) % 1000000));
    sized row = {section_op(g), strsep(&words, " ")};
    const char *type = strsep(&words, " "), *profile = strsep(&words, " ");
    char *lengths = strsep(&words, " ");
    require(lengths, row.size, "a row of drawn.txt is cut short");
    row.types = strcmp(type, "bf16") == 0 ? BF16 : F32;
    row.lengths = strcmp(lengths, "whole") == 0 ? ALL_LIVE : LISTED;
    for (size_t i = 0; row.lengths == LISTED && lengths && i < LKS_COUNT(row.listed); i++)
        row.listed[i] = strtoll(strsep(&lengths, ","), NULL, 10);
    const variant *parts[MOST_VARIANTS];
    size_t count = 0;
    lks_error name, operands[MOST_VARIANTS];
    variant fitted;
    for (; words && count < MOST_VARIANTS; count++) {
        const char *word = strsep(&words, " ");
        operands[count] = fitted_operands(word, &row);
        if (*operands[count].message)
            fitted = (variant){word, operands[count].message};
        parts[count] = *operands[count].message ? &fitted : variant_named(row.op, word);
    }
    lks_error_set(&name, "drawn_%s", profile);
    const unsigned profiles = strcmp(profile, "exact") == 0 ? EXACT : FAST;
    add_sized_parts(g, row, (variant){name.message, NULL, seed.message, "CNF-58", profiles}, parts,
                    count);
}

void add_drawn_cases(generator *g)
{
    FILE *file = fopen(DRAWN_ROWS, "r");
    require(file, DRAWN_ROWS, "cannot be read");
    for (char line[256]; fgets(line, sizeof line, file);) {
        char *words = line;
        line[strcspn(line, "\n")] = '\0';
        if (strcmp(strsep(&words, " "), lks_op_name(section_op(g))) == 0)
            add_row(g, words);
    }
    (void)fclose(file);
}
