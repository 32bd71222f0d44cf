#include "seeded.h"

#include "sizes.h"

#include <float.h>
#include <lockstep/scalar.h>

#define RECIPES                                                                                    \
    "ordinary|zeros|whole|ties|cancelling|tiny|sparse|special|wild|spread|halfway|opposed|"        \
    "mirrored|tipping|lopsided|normal|outliers|wide|counts|edges|peaked|aligned|massive|"          \
    "confident|shares|patchwork|bits|ids|labels|bad_ids|past_half|tokens|targets|predicted|"       \
    "documents|even_documents|distinct|two_documents|borders|ascending|listed|listed_documents"

typedef enum recipe {
    ORDINARY,   /* within (-2, 2) */
    ZEROS,      /* +0 */
    WHOLE,      /* small integers, whose sums are exact in any order */
    TIES,       /* a few bits each, so that sums fall exactly between floats */
    CANCELLING, /* large terms of either sign, which hide small ones from float64 */
    TINY,       /* subnormals, and factors whose products are */
    SPARSE,     /* mostly zeros of either sign */
    SPECIAL,    /* a few infinities, NaNs and extremes */
    WILD,       /* any finite float */
    SPREAD,     /* within (-110, 110), the whole range of exp */
    HALFWAY,    /* at or next to the midpoint of two bf16 values */
    OPPOSED,    /* along `axis`, a first term 2^`bound` times the rest, that the last one cancels */
    MIRRORED,   /* along `axis`, the last element repeats the first: a factor for OPPOSED */
    TIPPING,    /* along `axis`, squares that sum to a tie, and a little more */
    LOPSIDED,   /* along `axis`, two large exponentials and the rest far below float64's reach */
    NORMAL,     /* bell-shaped with deviation 1, and every bit in use */
    OUTLIERS,   /* the same, but along `axis` a few channels are 64 times as large */
    WIDE,       /* the same, times any power of two from 2^-30 to 2^30 */
    COUNTS,     /* 1 or 2 of either sign, so that long sums are exact in any order */
    EDGES,      /* along `axis`, zeros except at the edges and at about 64 other places */
    PEAKED,     /* along `axis`, bell-shaped with a few high peaks, most of them at edges */
    ALIGNED,    /* along `axis`, heads of `bound` elements that are alike in all tensors */
    MASSIVE,    /* activations of a trained model: one of each position dwarfs the rest */
    CONFIDENT,  /* logits of a trained model: one of each position has nearly all the weight */
    SHARES,     /* along `axis`, a router's weights: they sum to 1, and the first has most */
    PATCHWORK,  /* along `axis`, each `bound` places have their own kind of values and scale */
    BITS,       /* any bits; in an LKS_I64, of any magnitude */
    IDS,        /* below `bound` */
    LABELS,     /* the same, some ignored */
    BAD_IDS,    /* the same, some out of range */
    PAST_HALF,  /* LKS_I64 one unit from the midpoint of two floats, where float64 sees a tie */
    TOKENS,     /* below `bound`: the last first, then mostly low ones as in text, and the edges */
    TARGETS,    /* the same, some ignored */
    PREDICTED,  /* TOKENS, but most are where CONFIDENT has its peaks */
    DOCUMENTS,  /* along `axis`, the start of each place's document: about `bound` places long */
    EVEN_DOCUMENTS,  /* the same, each exactly that long */
    DISTINCT,        /* below `bound`, and all different along the last axis */
    TWO_DOCUMENTS,   /* as DOCUMENTS, of which the second starts at `bound` and is the last */
    BORDERS,         /* at and just before a half of `bound`, a quarter, and so on */
    ASCENDING,       /* steps of `bound`, modulo `cycle` */
    LISTED,          /* the numbers of `list`, in turn */
    LISTED_DOCUMENTS /* as DOCUMENTS, with those numbers as their lengths */
} recipe;

uint64_t lks_seeded_next(uint64_t *state)
{
    uint64_t z = *state += 0x9e3779b97f4a7c15U;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9U;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebU;
    return z ^ (z >> 31);
}

int64_t lks_seeded_below(uint64_t *state, int64_t bound)
{
    return (int64_t)(lks_seeded_next(state) % (uint64_t)lks_max(bound, 1));
}

/* Where an element lies: its index in the tensor, and along the recipe's axis. */
typedef struct site {
    int64_t index, place, extent, bound;
    int64_t cycle; /* of places, after which ALIGNED repeats */
    uint64_t seed; /* the case's, which all its tensors share */
    uint64_t key;  /* the tensor's own */
    int64_t count; /* of the tensor's elements */
} site;

/* The three numbers are drawn first and in order, since C leaves the order of two calls in one
 * expression open. */
static float draw(recipe values, const site *at, uint64_t *random)
{
    const int64_t place = at->place;
    static const float specials[] = {INFINITY, -INFINITY, NAN, FLT_MAX, -FLT_MAX, 0, 100, -100};
    static const int tiny[] = {-149, -130, -75, -68, -127, -140, -64, 0};
    static const uint32_t near_half[] = {0x8000, 0x8000, 0x7fff, 0x8001};
    const float sign = (float)(2 * lks_seeded_below(random, 2) - 1);
    const float ordinary = sign * (float)lks_seeded_below(random, 1LL << 40) * 0x1p-39F;
    const uint32_t pick = (uint32_t)lks_seeded_next(random);
    switch (values) {
    case ZEROS:
        return 0;
    case WHOLE:
        return sign * (float)(1 + pick % 127);
    case TIES:
        return sign * ldexpf((float)(1 + 2 * (pick % 2)), -12 * (int)(pick / 2 % 4));
    case CANCELLING:
        return pick % 2 ? sign * 0x1p6F : ordinary * 0x1p-30F;
    case TINY:
        return ldexpf(ordinary, tiny[pick % LKS_COUNT(tiny)]);
    case SPARSE:
        return pick % 4 ? sign * 0.0F : ordinary;
    case SPECIAL:
        return pick % 12 ? ordinary : specials[pick / 12 % LKS_COUNT(specials)];
    case WILD:
        return sign * lks_float_from_bits(pick % 0x7f800000);
    case SPREAD:
        return ordinary * 55;
    case HALFWAY:
        return lks_float_from_bits((lks_float_bits(ordinary) & 0xffff0000U) | near_half[pick % 4]);
    case OPPOSED:
        return place == 0 ? ldexpf(ordinary, at->bound ? (int)at->bound : 45) : ordinary;
    case TIPPING:
        return sign * (place == 0   ? 1
                       : place == 1 ? (float)(1 + 2 * (pick % 8)) * 0x1p-12F
                                    : 0x1p-40F);
    case LOPSIDED:
        return place < 2 ? ordinary * 0.25F : ordinary - 60;
    default:
        return ordinary;
    }
}

/* The last two places, and those on both sides of each power of two. */
static bool is_edge(int64_t place, int64_t extent)
{
    const bool at_power_of_two = (place & (place - 1)) == 0 || (place & (place + 1)) == 0;
    return at_power_of_two || place >= extent - 2;
}

/* The sum of four uniform numbers, from 64 random bits. */
static float bell(uint64_t bits)
{
    const uint64_t coarse = (bits & 0xfff) + (bits >> 12 & 0xfff) + (bits >> 24 & 0xfff);
    const int32_t sum = (int32_t)((coarse << 16) + (bits >> 36)) - (0x1ffe8 << 12);
    return (float)sum * 0x1.bb67aep-28F;
}

static float hashed_bell(uint64_t key, int64_t index)
{
    uint64_t state = lks_mix(key, (uint64_t)index);
    return bell(lks_seeded_next(&state));
}

static int floor_log2(int64_t number)
{
    int bits = 0;
    while (number >> bits > 1)
        bits++;
    return bits;
}

static int64_t likeliest_token(uint64_t seed, int64_t position, int64_t vocabulary)
{
    return (int64_t)(lks_mix(seed, (uint64_t)position) % (uint64_t)lks_max(vocabulary, 1));
}

static bool is_peak(const site *at)
{
    return at->place == likeliest_token(at->seed, at->index / at->extent, at->extent);
}

/* Any 261 patches in a row, from a multiple of 9, have each kind at each scale. */
static float in_patchwork(const site *at, float x, uint64_t pick, float sign)
{
    enum { KINDS = 9, SCALES = 29 };
    const int64_t places = lks_max(at->bound, 1), patch = at->place / places;
    const uint64_t round = (uint64_t)patch / KINDS, hash = lks_mix(at->key, round);
    const uint64_t kind = ((uint64_t)patch + hash % KINDS) % KINDS;
    const uint64_t scale = (round + lks_mix(~at->key, kind) % SCALES) % SCALES;
    const bool massive = pick % (uint64_t)(at->count / at->extent * places) == 0;
    const float kinds[KINDS] = {x,
                                sign * (float)(pick % 0x1000000) * 0x1p-24F,
                                massive ? sign : x * 0x1p-14F,
                                x * 0.125F + 0.75F,
                                x * 0.125F - 0.75F,
                                0,
                                hash >> 63 ? 1.0F : -1.0F,
                                pick % 16 == 0 ? x : 0,
                                x / (float)(1U << pick % 16)};
    return kinds[kind] / (float)(1U << scale);
}

static float share_of(const site *at)
{
    const float rest = 0.75F / (float)(2U << at->index / at->extent % 30);
    return at->place == 0 ? 1 - rest : rest / (float)(at->extent - 1);
}

/* The recipes from NORMAL to PATCHWORK, whose values are as training has them. */
__attribute__((always_inline)) static inline float draw_trained(recipe values, const site *at,
                                                                uint64_t *random)
{
    const float x = bell(lks_seeded_next(random));
    if (values == NORMAL)
        return x;
    const uint64_t pick = lks_seeded_next(random);
    const float sign = (float)(2 * (int)(pick >> 63) - 1);
    const bool edge = is_edge(at->place, at->extent);
    switch (values) {
    case OUTLIERS:
        return lks_mix(at->seed, (uint64_t)at->place) % 128 == 0 ? x * 64 : x;
    case WIDE:
        return ldexpf(x, (int)(pick % 61) - 30);
    case COUNTS:
        return sign * (float)(1 + pick % 2);
    case EDGES:
        return edge || pick % (uint64_t)at->extent < 64 ? sign + x * 0.125F : 0;
    case PEAKED:
        return edge || pick % (uint64_t)at->extent < 8 ? x + 10 : x * 2;
    case MASSIVE:
        return is_peak(at) ? x + sign * 0x1p14F : x;
    case CONFIDENT:
        if (!is_peak(at))
            return x;
        return x + 0.75F * (float)(floor_log2(at->extent) + 3 + (int)(pick % 12));
    case SHARES:
        return share_of(at);
    case PATCHWORK:
        return in_patchwork(at, x, pick, sign);
    default:
        return hashed_bell(at->seed,
                           at->place % at->cycle * at->bound + at->index % lks_max(at->bound, 1)) +
               x * 0.5F;
    }
}

static int64_t draw_token(int64_t bound, uint64_t pick, uint64_t *random)
{
    const int bits = floor_log2(bound);
    if (pick % 4 == 0)
        return lks_seeded_below(random, bound);
    if (pick % 4 == 1) {
        const int64_t power = (int64_t)1 << lks_max(bits - (int)(pick / 4 % 3), 0);
        const int64_t edges[] = {power - 1, power, bound - 1, bound - 2};
        return lks_max(lks_min(edges[pick / 12 % LKS_COUNT(edges)], bound - 1), 0);
    }
    return lks_seeded_below(random, bound >> lks_seeded_below(random, bits + 1));
}

static uint64_t draw_integer(recipe values, lks_type type, const site *at, uint64_t *random)
{
    const int64_t bound = at->bound;
    const int64_t bad[] = {-1, bound, INT32_MIN, INT32_MAX};
    const uint64_t pick = lks_seeded_next(random);
    if (values == BITS)
        return (uint64_t)((int64_t)lks_seeded_next(random) >>
                          (type == LKS_I64 ? pick % 2 * (pick / 2 % 64) : 0));
    if (values == PAST_HALF)
        return ((0x1000001U | pick >> 40) << (30 + pick % 8)) + (pick & 8 ? 1 : UINT64_MAX);
    if (values == BAD_IDS && pick % 3 == 0)
        return (uint64_t)bad[pick / 3 % LKS_COUNT(bad)];
    if (values == LABELS && pick % 5 == 0)
        return (uint64_t)LKS_IGNORED_LABEL;
    if (values < TOKENS)
        return (uint64_t)lks_seeded_below(random, bound);
    if (values == PREDICTED && pick % 8 != 0)
        return (uint64_t)likeliest_token(at->seed, at->index, bound);
    if (at->index == 0)
        return (uint64_t)(bound - 1);
    if (values == TARGETS && pick >> 61 == 0)
        return (uint64_t)LKS_IGNORED_LABEL;
    return (uint64_t)draw_token(bound, pick, random);
}

/* ---- Filling ---- */

enum { PIECE_ELEMENTS = 1024 };

typedef struct filler {
    recipe values;
    float scale, mean;
    bool positive;
    int64_t step, within; /* the elements at one place, and how many of them are done */
    site at;
    uint64_t random;
    int64_t start, documents; /* of the last document, and those before it */
    const json_t *list;
} filler;

static inline void advance(filler *self)
{
    self->at.index++;
    if (++self->within < self->step)
        return;
    self->within = 0;
    self->at.place = self->at.place + 1 < self->at.extent ? self->at.place + 1 : 0;
}

static inline float next_float(filler *self, recipe values)
{
    const float x = values >= NORMAL ? draw_trained(values, &self->at, &self->random)
                                     : draw(values, &self->at, &self->random);
    /* Adding 0 would lose the sign of -0. */
    return self->mean != 0 ? x * self->scale + self->mean : x * self->scale;
}

/* Always inlined, so that each caller's loop has only what its recipe needs. */
__attribute__((always_inline)) static inline void draw_floats(filler *shared, recipe values,
                                                              int64_t count, float *floats)
{
    filler self = *shared; /* in registers */
    for (int64_t i = 0; i < count; i++, advance(&self))
        floats[i] = next_float(&self, values);
    *shared = self;
}

/* For the recipes that large tensors have. False for any other. */
static bool draw_common_floats(filler *self, int64_t count, float *floats)
{
    if (self->values == NORMAL)
        draw_floats(self, NORMAL, count, floats);
    else if (self->values == OUTLIERS)
        draw_floats(self, OUTLIERS, count, floats);
    else if (self->values == COUNTS)
        draw_floats(self, COUNTS, count, floats);
    else
        return false;
    return true;
}

static int64_t listed(const filler *self, int64_t index)
{
    return json_integer_value(
        json_array_get(self->list, (size_t)index % json_array_size(self->list)));
}

static uint64_t next_integer(filler *self, lks_type type)
{
    if (self->values < DOCUMENTS)
        return draw_integer(self->values, type, &self->at, &self->random);
    const int64_t place = self->at.place;
    if (self->values == DISTINCT) {
        const uint64_t hash = lks_mix(self->at.seed, (uint64_t)(self->at.index - place));
        const int64_t bound = lks_max(self->at.bound, 1);
        const int64_t step = 1 + (int64_t)(hash >> 32) % lks_max(bound / self->at.extent, 1);
        return (uint64_t)(((uint32_t)hash + place * step) % bound);
    }
    const int64_t index = self->at.index;
    if (self->values == BORDERS)
        return (uint64_t)(lks_ceil_div(self->at.bound, 2 << index / 2 % 5) - index % 2);
    if (self->values == ASCENDING)
        return (uint64_t)(index * self->at.bound % self->at.cycle);
    if (self->values == LISTED)
        return (uint64_t)listed(self, index);
    if (self->values == TWO_DOCUMENTS)
        return (uint64_t)(place < self->at.bound ? 0 : self->at.bound);
    if (self->values == EVEN_DOCUMENTS)
        return (uint64_t)(place - place % lks_max(self->at.bound, 1));
    const bool ended = self->values == LISTED_DOCUMENTS
                           ? place - self->start >= listed(self, self->documents)
                           : lks_seeded_below(&self->random, self->at.bound) == 0;
    if (ended || place == 0) {
        self->start = place;
        self->documents += index > 0;
    }
    return (uint64_t)self->start;
}

/* The next `count` elements. */
static void fill_piece(filler *self, lks_array *array, int64_t count)
{
    const int64_t first = self->at.index;
    float floats[PIECE_ELEMENTS];
    if (self->values >= BITS) {
        for (site *at = &self->at; at->index < first + count; advance(self))
            lks_array_set_bits(array, at->index, next_integer(self, array->type));
        return;
    }
    if (!draw_common_floats(self, count, floats))
        draw_floats(self, self->values, count, floats);
    for (int64_t i = 0; self->positive && i < count; i++)
        floats[i] = fabsf(floats[i]);
    lks_array_set_many(array, first, count, floats);
}

/* The last place along the axis gets the value at the first, times `sign`. */
static void mirror(const filler *self, lks_array *array, float sign)
{
    const int64_t distance = (self->at.extent - 1) * self->step;
    for (int64_t line = 0; distance > 0 && line < array->count; line += distance + self->step) {
        for (int64_t i = line; i < line + self->step; i++) {
            const float x = (float)lks_array_value(array, i) * sign;
            lks_array_set(array, i + distance, self->positive ? fabsf(x) : x);
        }
    }
}

static bool lists_whole_numbers(const json_t *list)
{
    size_t whole = 0;
    while (json_is_integer(json_array_get(list, whole)))
        whole++;
    return whole > 0 && whole == json_array_size(list);
}

void lks_seeded_fill(lks_fault *fault, lks_array *array, const json_t *description, uint64_t seed)
{
    const recipe values = (recipe)lks_field_choice(fault, description, "values", RECIPES);
    if (!array || (values == ZEROS && !json_object_get(description, "mean")))
        return;
    const uint32_t rank = array->shape.rank, last = rank ? rank - 1 : 0;
    const uint32_t axis = (uint32_t)lks_field_count(fault, description, "axis", last, last);
    filler self = {
        .values = values,
        .scale = (float)lks_field_real(description, "scale", 1),
        .mean = (float)lks_field_real(description, "mean", 0),
        .positive = lks_field_flag(description, "positive"),
        .step = lks_element_count(array->shape.extent + axis + 1, last - axis),
        .at = {.extent = rank ? array->shape.extent[axis] : 1,
               .bound = lks_field_count(fault, description, "bound", INT32_MAX, 0),
               .cycle =
                   lks_max(lks_field_count(fault, description, "cycle", INT32_MAX, INT32_MAX), 1),
               .seed = seed,
               .key = lks_random_key(seed, array->name),
               .count = array->count},
        .random = lks_random_key(seed, array->name),
        .list = json_object_get(description, "list")};
    if (values >= LISTED && !lists_whole_numbers(self.list)) {
        lks_fault_set(fault, LKS_BAD_INPUT, "the list of %s must have one or more whole numbers",
                      array->name);
        return;
    }
    const float scale = self.scale, faint = (float)lks_field_real(description, "faint", 0);
    const int64_t run = lks_field_count(fault, description, "run", INT32_MAX, 0);
    const int64_t repeated = json_integer_value(json_object_get(description, "run_value"));
    const int64_t every = lks_max(lks_field_count(fault, description, "every", INT32_MAX, 2), 2);
    const site *at = &self.at;
    while (at->index < array->count) {
        if (run == 0) {
            fill_piece(&self, array, lks_min(PIECE_ELEMENTS, array->count - at->index));
        } else if (at->place / run % every == 1 || faint != 0) {
            self.scale = at->place / run % every == 1 ? scale : scale * faint;
            fill_piece(&self, array, lks_min(PIECE_ELEMENTS, self.step - self.within));
        } else {
            lks_array_set_bits(array, at->index, (uint64_t)repeated);
            advance(&self);
        }
    }
    const bool ends_in_a_run = run > 0 && (at->extent - 1) / run % every != 1;
    if ((values == OPPOSED || values == MIRRORED) && !ends_in_a_run)
        mirror(&self, array, values == OPPOSED ? -1.0F : 1);
}
