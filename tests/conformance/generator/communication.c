/* Collective and transfer cases. */
#include "generator.h"

#include <string.h>

static const struct payload {
    const char *type, *values;
    bool sums;
} payloads[] = {{"f32", "whole", true},
                {"i64", "bits", true},
                {"i32", "bits", true},
                {"bf16", "ordinary", false},
                {"u8", "bits", false}};

/* Fast numerics needs no 64-bit integers (NUM-44). */
static unsigned profiles_of(json_t *description, const struct payload *p)
{
    if (strcmp(p->type, "bf16") == 0)
        extend(description, "{'dtype':'bf16'}");
    return strcmp(p->type, "i64") == 0 ? EXACT : ANY;
}

static const char *const collectives[] = {"all_gather", "reduce_scatter", "all_reduce"};

static void add_collective(generator *g, size_t kind, int ranks, const struct payload *p, int count,
                           const char *name, const char *fields, unsigned flags)
{
    json_t *description = parse(
        "{'kind':'collective','collective':'%s','ranks':%d,'type':'%s','count':%d,'values':'%s'}",
        collectives[kind], ranks, p->type, count, p->values);
    extend(description, "%s", fields);
    char rules[64];
    (void)snprintf(rules, sizeof rules, "PORT-22 %s %s %s", kind > 0 ? "PORT-23" : "",
                   strstr(fields, "groups") ? "PORT-18 PORT-19" : "",
                   strstr(fields, "held") ? "PORT-10" : "");
    add_case(g, description, flags | profiles_of(description, p), rules, "%s-ranks%d-%s-%d%s",
             collectives[kind], ranks, p->type, count, name);
}

static void make_collectives(generator *g)
{
    static const int counts[] = {37, 0, 1, 2, 3, 16, 255, 1025};
    static const struct {
        int ranks;
        const char *name, *fields;
    } splits[] = {{4, "-neighbours", "{'groups':[[0,1],[2,3]]}"},
                  {4, "-strided", "{'groups':[[0,2],[1,3]]}"},
                  {4, "-one_left_out", "{'groups':[[0,2,3],[1]]}"},
                  {3, "-without_rank0", "{'groups':[[0],[1,2]]}"}};
    begin_section(g, "port/collectives");
    for (size_t kind = 0; kind < LKS_COUNT(collectives); kind++) {
        for (const struct payload *p = payloads; p < payloads + (kind ? 3 : LKS_COUNT(payloads));
             p++) {
            for (int ranks = 1; ranks <= 4; ranks++) {
                for (size_t n = 0; n < (ranks == 1 ? 2 : LKS_COUNT(counts)); n++)
                    add_collective(g, kind, ranks, p, counts[n], "", "{}",
                                   n == 0 && ranks == 2 ? QUICK : 0);
            }
            add_collective(g, kind, 3, p, 37, "-shifted", "{'shift':1}", 0);
            add_collective(g, kind, 2, p, 37, "-held", "{'held':true}", p == payloads ? QUICK : 0);
            add_collective(g, kind, 2, p, 70001, "", "{}", 0);
            for (size_t s = 0; s < LKS_COUNT(splits); s++)
                add_collective(g, kind, splits[s].ranks, p, 19, splits[s].name, splits[s].fields,
                               s == 1 && p == payloads ? QUICK : 0);
            for (int ranks = 1; kind == 2 && ranks <= 4; ranks++)
                add_collective(g, kind, ranks, p, 37, "-in_place", "{'in_place':true}",
                               ranks == 3 ? QUICK : 0);
        }
        /* Two terms have one sum in any order; more may round differently. */
        for (int ranks = 2; ranks <= 4; ranks++)
            add_collective(g, kind, ranks, payloads, 257, "-ordinary",
                           ranks > 2 && kind ? "{'values':'ordinary','rounds':true}"
                                             : "{'values':'ordinary'}",
                           ranks == 3 ? QUICK : 0);
        add_collective(g, kind, 8, payloads, 37, "", "{}", 0);
    }
}

/* A pattern lists messages as "from to batch" digits. Those of one size could be swapped unseen by
 * a port, though not by the judge. */
static void make_transfers(generator *g)
{
    static const struct {
        const char *name;
        int ranks;
        const char *messages, *groups;
    } patterns[] = {
        {"one_way", 2, "010"},
        {"other_way", 2, "100"},
        {"exchange", 2, "010 100"},
        {"two_in_a_group", 2, "010 010"},
        {"two_in_turn", 2, "010 011"},
        {"both_ways_twice", 2, "010 100 100 010"},
        {"there_and_back", 2, "010 101 012 103"},
        {"eight_in_a_group", 2, "010 010 010 010 010 010 010 010"},
        {"after_an_empty_group", 2, "011"},
        {"to_itself", 1, "000 000"},
        {"to_itself_and_another", 2, "000 010 110"},
        {"ring", 3, "010 120 200"},
        {"gathering", 3, "100 200"},
        {"scattering", 3, "120 100"},
        {"one_idle", 3, "020 201"},
        {"pipeline", 4, "010 121 232 323 214 105"},
        {"all_to_all", 4, "010 020 030 100 120 130 200 210 230 300 310 320"},
        {"places_are_not_ranks", 4, "020 310 201 131", "[[0,2],[1,3]]"},
    };
    static const struct {
        const char *name, *fields;
        int count, growth;
    } sizes[] = {{"37", "{}", 37, 0},
                 {"0", "{}", 0, 0},
                 {"uneven", "{'shift':1}", 1, 50},
                 {"held", "{'held':true}", 37, 0},
                 {"70001", "{}", 70001, 0}};
    begin_section(g, "port/transfers");
    for (size_t i = 0; i < LKS_COUNT(patterns); i++) {
        for (size_t v = 0; v < LKS_COUNT(payloads) + LKS_COUNT(sizes) - 1 - (i > 4); v++) {
            const struct payload *p = &payloads[v < LKS_COUNT(payloads) ? v : 0];
            const size_t s = v < LKS_COUNT(payloads) ? 0 : v + 1 - LKS_COUNT(payloads);
            json_t *description = parse("{'kind':'transfers','ranks':%d}", patterns[i].ranks);
            extend(description, "%s", sizes[s].fields);
            if (patterns[i].groups)
                extend(description, "{'groups':%s}", patterns[i].groups);
            const char *text = patterns[i].messages;
            for (size_t m = 0; 4 * m < strlen(text); m++)
                append(description, "messages",
                       "{'from':%c,'to':%c,'batch':%c,'type':'%s','count':%d,'values':'%s'}",
                       text[4 * m], text[4 * m + 1], text[4 * m + 2], p->type,
                       sizes[s].count + (int)m * sizes[s].growth,
                       p == payloads ? "ordinary" : p->values);
            const unsigned quick = v == 0 || (i == 2 && s != 4) ? QUICK : 0;
            add_case(g, description, quick | profiles_of(description, p),
                     s == 3 ? "PORT-21 PORT-10" : "PORT-21 PORT-19", "%s-%s-%s", patterns[i].name,
                     p->type, sizes[s].name);
        }
    }
}

void make_communication_cases(generator *g)
{
    make_collectives(g);
    make_transfers(g);
}
