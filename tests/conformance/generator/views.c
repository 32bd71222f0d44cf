/* The strided reads and mixed types with which tensor and context ranks cut, join and sum their
 * tensors (PAR-5), at the sizes of real jobs (CNF-59). */
#include "sized.h"

#include <inttypes.h>

/* Each of `ranks` has `rows` of `positions` of `width`. */
typedef struct parts {
    int64_t rows, positions, ranks, width;
} parts;

/* Hidden states, heads, logits of even and odd vocabularies, and over 2^16 positions or lines. */
static const parts sizes[] = {{2, 1024, 2, 1024}, {3, 1037, 4, 448},  {1, 128, 8, 16032},
                              {67, 70, 2, 96},    {1, 77, 8, 6283},   {2, 8200, 8, 128},
                              {1, 133, 4, 37984}, {1, 70000, 2, 24},  {2, 2056, 3, 4096},
                              {2, 33000, 2, 64},  {1, 2048, 16, 100}, {1, 2056, 2, 8192},
                              {1, 19, 2, 75968}};
/* Over 2^31 bytes, and strides of over 2^27 elements. */
static const parts huge = {2, 16400, 8, 4104};
static const parts ids[] = {{4, 8192, 8, 1}, {3, 1037, 2, 1}, {1, 70000, 2, 1}};

typedef enum form {
    CUT_WIDTH,
    CUT_POSITIONS,
    JOIN_WIDTHS,
    JOIN_POSITIONS,
    PART_WIDTHS,
    FORMS,
    EACH_COLUMN = FORMS, /* as a bias is added */
    EACH_POSITION        /* as an embedding's mask is applied */
} form;

typedef struct view {
    const char *name;
    int64_t shape[LKS_MAX_RANK], strides[LKS_MAX_RANK]; /* an extent of 0 ends them */
} view;

static view view_of(form which, parts p)
{
    const int64_t r = p.rows, t = p.positions, n = p.ranks, w = p.width;
    const view views[] = {{"cut_width", {1, r, t, w}, {w, t * n * w, n * w, 1}},
                          {"cut_positions", {r, t, w}, {n * t * w, w, 1}},
                          {"joined_widths", {r, t, n, w}, {t * w, w, r * t * w, 1}},
                          {"joined_positions", {r, n, t, w}, {t * w, r * t * w, w, 1}},
                          {"parted_widths", {n, r, t, w}, {w, t * n * w, n * w, 1}},
                          {"each_column", {r, n * t, w}, {0, 0, 1}},
                          {"each_position", {r, n * t, w}, {n * t, 1, 0}}};
    return views[which];
}

static lks_error joined(const view *of, const int64_t *numbers, const char *separator)
{
    lks_error text = {""};
    for (size_t axis = 0; axis < LKS_MAX_RANK && of->shape[axis]; axis++)
        lks_error_append(&text, "%s%" PRId64, axis ? separator : "", numbers[axis]);
    return text;
}

/* `operands` is the format of a variant's. */
LKS_PRINTF(6)
static void add_view(generator *g, lks_op op, const view *v, unsigned type, const char *suffix,
                     const char *operands, ...)
{
    lks_error name, changes;
    va_list arguments;
    va_start(arguments, operands);
    (void)vsnprintf(changes.message, sizeof changes.message, operands, arguments);
    va_end(arguments);
    lks_error_set(&name, "%s%s", v->name, suffix);
    const variant changed = {name.message, changes.message, .rules = "PORT-9 CNF-59"};
    add_sized_anywhere(g, (sized){op, joined(v, v->shape, "x").message, type, .changed = &changed,
                                  .flags = g->alone ? ONLY_FAST : 0});
}

static void add_conversion(generator *g, form which, parts p, const char *type)
{
    const view v = view_of(which, p);
    add_view(g, LKS_OP_CONVERT, &v, *type == 'b' ? BF16 : F32, *type == 'i' ? "-ids" : "",
             "{'x':{'type':'%s','values':'%s','strides':[%s]},"
             "'y':{'type':'%s'}}",
             type, *type == 'i' ? "bits" : "normal", joined(&v, v.strides, ",").message, type);
}

/* The forms take turns at the sizes, and a quarter are float32. */
static void add_conversions(generator *g)
{
    for (size_t i = 0; i < LKS_COUNT(sizes) * FORMS; i++)
        add_conversion(g, (form)(i % FORMS), sizes[i / FORMS], i % 4 == 3 ? "f32" : "bf16");
    for (size_t i = 0; i < LKS_COUNT(ids) * FORMS; i++)
        add_conversion(g, (form)(i % FORMS), ids[i / FORMS], "i32");
}

/* A sum over ranks begins and ends in the compute type, and is float32 between. */
static void add_sums(generator *g, parts p, size_t turn)
{
    static const char *const types[][3] = {{"", "bf16", "bf16"},
                                           {"-first", "bf16", "f32"},
                                           {"-next", "f32", "f32"},
                                           {"-last", "f32", "bf16"}};
    const char *const *type = types[turn % LKS_COUNT(types)];
    const view cut = view_of(CUT_POSITIONS, p), bias = view_of(EACH_COLUMN, p);
    add_view(g, LKS_OP_ADD, &cut, BF16, type[0],
             "{'a':{'type':'%s','strides':[%s]},'y':{'type':'%s'}}", type[1],
             joined(&cut, cut.strides, ",").message, type[2]);
    if (turn % 3 == 2)
        add_view(g, LKS_OP_ADD, &bias, turn % 2 ? F32 : BF16, "", "{'b':{'strides':[0,0,1]}}");
}

static void add_mask(generator *g, parts p, size_t turn)
{
    const view mask = view_of(EACH_POSITION, p);
    add_view(g, LKS_OP_MULTIPLY, &mask, turn % 4 == 1 ? F32 : BF16, "",
             "{'b':{'type':'f32','strides':[%s]}}", joined(&mask, mask.strides, ",").message);
    add_view(g, LKS_OP_MULTIPLY, &mask, BF16, "-zeros_and_ones",
             "{'b':{'type':'f32','strides':[%s],'values':'zeros','mean':1,'run':1,'every':3}}",
             joined(&mask, mask.strides, ",").message);
}

void add_large_views(generator *g)
{
    if (section_op(g) == LKS_OP_CONVERT)
        add_conversions(g);
    for (size_t i = 0; i < LKS_COUNT(sizes); i++) {
        if (section_op(g) == LKS_OP_ADD)
            add_sums(g, sizes[i], i);
        if (section_op(g) == LKS_OP_MULTIPLY && i % 3 != 2)
            add_mask(g, sizes[i], i);
    }
}

void add_huge_views(generator *g)
{
    add_conversion(g, JOIN_WIDTHS, huge, "bf16");
    add_conversion(g, CUT_WIDTH, huge, "bf16");
}
