/* Kernel cases of the operations that fill, convert and move, and of strided reads. */
#include "generator.h"

#include <string.h>

static const int counts[] = {37, 0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 33, 64, 255, 257, 1025, 4099};

static json_t *kernel(const char *op, const char *types)
{
    json_t *description = parse("{'kind':'kernel','op':'%s'}", op);
    if (strstr(types, "bf16"))
        extend(description, "{'dtype':'bf16'}");
    return description;
}

static void make_fills(generator *g)
{
    static const struct {
        const char *type, *name, *scalars;
        unsigned profiles;
    } fills[] = {
        {"f32", "third", "{'real':[0.333333343]}", EXACT | FAST},
        {"bf16", "third", "{'real':[0.333333343]}", EXACT | FAST},
        {"i32", "negative", "{'whole':[-100]}", EXACT | FAST},
        {"i64", "wide", "{'whole':[-9007199254740993]}", EXACT},
        {"u8", "high", "{'whole':[200]}", EXACT | FAST},
        {"f32", "zero", "{}", EXACT | FAST},
        {"i64", "zero", "{}", EXACT},
        {"f32", "minus_zero", "{'real':['-0']}", EXACT},
        {"f32", "subnormal", "{'real':['0x1p-149']}", EXACT},
        {"f32", "infinite", "{'real':['-inf']}", EXACT},
        {"f32", "not_whole", "{'real':[1.5],'whole':[7]}", EXACT | FAST},
        {"bf16", "tie_down", "{'real':[1.00390625]}", EXACT | FAST},
        {"bf16", "tie_up", "{'real':[1.01171875]}", EXACT | FAST},
        {"bf16", "overflow", "{'real':['0x1.fffffep127']}", EXACT},
        {"bf16", "subnormal", "{'real':['0x1.8p-133']}", EXACT},
        {"i32", "least", "{'whole':[-2147483648],'real':[3]}", EXACT | FAST},
    };
    begin_section(g, "numerics/fill");
    for (size_t i = 0; i < LKS_COUNT(fills); i++) {
        for (size_t n = 0; n < (i < 7 ? LKS_COUNT(counts) : 1); n++) {
            json_t *description = kernel("fill", fills[i].type);
            extend(description, "%s", fills[i].scalars);
            extend(description, "{'shift':%zu}", n % 3);
            append(description, "operands",
                   "{'name':'y','access':'write','type':'%s','shape':[%d]}", fills[i].type,
                   counts[n]);
            add_case(g, description, fills[i].profiles | (n == 0 && i < 5 ? QUICK : 0),
                     fills[i].type[0] == 'b' ? "NUM-21 NUM-3" : "NUM-21", "%d-%s-%s", counts[n],
                     fills[i].type, fills[i].name);
        }
    }
}

static const struct view {
    const char *name, *shape, *strides;
} views[] = {
    {"transposed", "[5,7]", "[1,5]"},
    {"gapped", "[3,4,9]", "[50,11,1]"},
    {"every_third", "[37]", "[3]"},
    {"repeated_rows", "[3,4,9]", "[0,0,1]"},
    {"repeated_positions", "[3,4,9]", "[9,0,1]"},
    {"repeated_columns", "[2,5,16]", "[5,1,0]"},
    {"one_value", "[4,33]", "[0,0]"},
    {"heads_swapped", "[2,3,4,8]", "[96,8,24,1]"},
    {"reversed_axes", "[2,3,4,5]", "[1,2,6,24]"},
    {"overlapping", "[6,8]", "[2,1]"},
    {"idle_axis", "[4,1,8]", "[8,1000,1]"},
    {"wide_transposed", "[65,33]", "[1,65]"},
};

/* `strided` is a bit for each input that is read through the view. */
static void add_view(generator *g, const char *op, const char *type, size_t v, unsigned strided)
{
    const bool converts = strcmp(op, "convert") == 0;
    json_t *description = kernel(op, converts ? "bf16" : type);
    for (unsigned i = 0; i < (converts ? 1U : 2U); i++)
        append(description, "operands", "{'name':'%s','access':'read','type':'%s','shape':%s%s%s}",
               converts ? "x"
               : i      ? "b"
                        : "a",
               type, views[v].shape, strided >> i & 1 ? ",'strides':" : "",
               strided >> i & 1 ? views[v].strides : "");
    const char *other = type[0] == 'f' ? "bf16" : "f32";
    append(description, "operands", "{'name':'y','access':'write','type':'%s','shape':%s}",
           converts ? other : type, views[v].shape);
    add_case(g, description, EXACT | FAST | (v < 2 && type[0] == 'f' ? QUICK : 0),
             converts ? "NUM-22 PORT-9" : "NUM-23 PORT-9", "%s-%s%s", views[v].name, type,
             converts       ? ""
             : strided == 1 ? "-first"
             : strided == 2 ? "-second"
                            : "-both");
}

void add_strided_cases(generator *g, const char *op)
{
    for (size_t v = 0; v < LKS_COUNT(views); v++) {
        for (unsigned strided = 1; strided <= (strcmp(op, "convert") == 0 ? 1U : 3U); strided++) {
            add_view(g, op, "f32", v, strided);
            add_view(g, op, "bf16", v, strided);
        }
    }
}

typedef struct pairing {
    const char *from, *to, *values, *rules;
    unsigned profiles;
} pairing;

static void add_pairings(generator *g, const char *op, const pairing *pairs, size_t count)
{
    const bool accumulates = strcmp(op, "accumulate") == 0;
    for (const pairing *p = pairs; p < pairs + count; p++) {
        for (size_t n = 0; n < LKS_COUNT(counts); n++) {
            if (counts[n] == 0 && p > pairs && strcmp(p->from, p[-1].from) == 0)
                continue;
            json_t *description = kernel(op, p->from[0] == 'b' ? p->from : p->to);
            extend(description, "{'shift':%zu}", n % 3);
            append(description, "operands",
                   "{'name':'x','access':'read','type':'%s','shape':[%d],'values':'%s'}", p->from,
                   counts[n], p->values);
            append(description, "operands", "{'name':'y','access':'%s','type':'%s','shape':[%d]}",
                   accumulates ? "accumulate" : "write", p->to, counts[n]);
            if (accumulates)
                extend(json_array_get(json_object_get(description, "operands"), 1),
                       "{'values':'%s'}", p->values);
            add_case(g, description, p->profiles | (n == 0 ? QUICK : 0), p->rules, "%d-%s-%s-%s",
                     counts[n], p->from, p->to, p->values);
        }
    }
}

static void make_random(generator *g)
{
    static const char *const starts[][2] = {
        {"start", "0"}, {"odd", "1001"}, {"carry", "4294967290"}, {"wrap", "-5"}};
    begin_section(g, "numerics/random_normal");
    for (size_t i = 0; i < LKS_COUNT(starts); i++) {
        for (size_t n = 0; n < LKS_COUNT(counts); n++) {
            json_t *description = kernel("random_normal", "f32");
            const long long key = (long long)lks_mix(i, n);
            extend(description, "{'real':[%s],'whole':[%lld,%s],'shift':%zu}", i % 2 ? "1" : "0.02",
                   key, starts[i][1], n % 2);
            append(description, "operands",
                   "{'name':'y','access':'write','type':'f32','shape':[%d]}", counts[n]);
            add_case(g, description, EXACT | FAST | (n == 0 ? QUICK : 0),
                     "NUM-25 NUM-10 NUM-12 NUM-9", "%d-%s", counts[n], starts[i][0]);
        }
    }
}

void make_move_cases(generator *g)
{
    static const pairing conversions[] = {{"f32", "bf16", "ordinary", "NUM-22 NUM-3", EXACT | FAST},
                                          {"f32", "bf16", "halfway", "NUM-22 NUM-3", EXACT | FAST},
                                          {"f32", "bf16", "tiny", "NUM-22 NUM-3", EXACT},
                                          {"f32", "bf16", "special", "NUM-22 NUM-3 NUM-2", EXACT},
                                          {"f32", "bf16", "bits", "NUM-22 NUM-3 NUM-2", EXACT},
                                          {"f32", "f32", "ordinary", "NUM-22", EXACT | FAST},
                                          {"f32", "f32", "tiny", "NUM-22 NUM-1", EXACT},
                                          {"bf16", "f32", "ordinary", "NUM-22 NUM-3", EXACT | FAST},
                                          {"bf16", "f32", "tiny", "NUM-22 NUM-3", EXACT},
                                          {"bf16", "bf16", "ordinary", "NUM-22", EXACT | FAST},
                                          {"i64", "f32", "bits", "NUM-22 NUM-6", EXACT},
                                          {"i64", "f32", "past_half", "NUM-22 NUM-6", EXACT},
                                          {"i64", "i64", "bits", "NUM-22", EXACT},
                                          {"i32", "i32", "bits", "NUM-22", EXACT | FAST},
                                          {"u8", "u8", "bits", "NUM-22", EXACT | FAST}};
    static const pairing sums[] = {{"f32", "f32", "ordinary", "NUM-24", EXACT | FAST},
                                   {"f32", "f32", "ties", "NUM-24 NUM-1", EXACT},
                                   {"f32", "f32", "tiny", "NUM-24 NUM-1", EXACT},
                                   {"f32", "f32", "special", "NUM-24 NUM-2", EXACT},
                                   {"i64", "i64", "bits", "NUM-24", EXACT}};
    make_fills(g);
    add_real_cases(g);
    begin_section(g, "numerics/convert");
    add_pairings(g, "convert", conversions, LKS_COUNT(conversions));
    add_strided_cases(g, "convert");
    add_real_cases(g);
    begin_section(g, "numerics/accumulate");
    add_pairings(g, "accumulate", sums, LKS_COUNT(sums));
    add_real_cases(g);
    make_random(g);
    add_real_cases(g);
}
