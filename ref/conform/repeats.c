#include "repeats.h"

#include "sizes.h"

#include <inttypes.h>
#include <string.h>

/* Neighbouring elements of the whole that cycle through one stretch of the core. */
typedef struct run {
    int64_t first, count;  /* in the whole */
    int64_t start, period; /* the stretch of the core */
    int64_t phase;         /* where in it the run begins */
    int64_t originals;     /* how many of its leading elements are the first of their copies */
    bool padding;
} run;

/* The run that starts at element `first`, and ends by `end`. */
static run run_at(const lks_repeats *self, int64_t first, int64_t end)
{
    const int64_t *shape = self->whole.shape, *period = self->core->shape.extent;
    run found = {.first = first, .count = end - first, .period = 1};
    if (self->lengths) {
        const int64_t row = shape[1] * shape[2], live = self->lengths[first / row] * shape[2];
        found.padding = first % row >= live;
        found.count = lks_min(found.count, (found.padding ? row : live) - first % row);
    }
    /* A line is the last axis that repeats, with all those after it. */
    uint32_t axis = self->whole.rank;
    int64_t line = 1;
    while (axis > 0 && line == found.period) {
        axis--;
        line *= shape[axis];
        found.period *= period[axis];
    }
    if (found.padding)
        return found;
    found.count = lks_min(found.count, line - first % line);
    found.phase = first % line % found.period;
    found.originals = lks_min(lks_max(found.period - first % line, 0), found.count);
    for (int64_t rest = first / line, step = found.period; axis-- > 0; rest /= shape[axis]) {
        const int64_t place = rest % shape[axis];
        found.start += place % period[axis] * step;
        found.originals = place < period[axis] ? found.originals : 0;
        step *= period[axis];
    }
    return found;
}

static int64_t element_bytes(const lks_repeats *self)
{
    return lks_max((int64_t)lks_type_bytes(self->whole.type), 1);
}

static unsigned char *element(const lks_array *array, int64_t index)
{
    return (unsigned char *)array->data + (uint64_t)index * lks_type_bytes(array->type);
}

/* ---- Making ---- */

static void make_run(const lks_repeats *self, run r, unsigned char *to)
{
    const int64_t size = element_bytes(self);
    if (r.padding) {
        memset(to, 0xff, (size_t)(r.count * size)); /* a NaN, or an id of -1 */
        return;
    }
    const int64_t head = lks_min(r.count, r.period - r.phase);
    int64_t done = lks_min(r.count, r.period);
    memcpy(to, element(self->core, r.start + r.phase), (size_t)(head * size));
    memcpy(to + head * size, element(self->core, r.start), (size_t)((done - head) * size));
    for (; done < r.count; done *= 2)
        memcpy(to + done * size, to, (size_t)(lks_min(done, r.count - done) * size));
}

static void make(void *context, lks_span bytes, void *to)
{
    const lks_repeats *self = context;
    const int64_t size = element_bytes(self);
    const int64_t first = (int64_t)bytes.start / size, end = (int64_t)bytes.end / size;
    for (int64_t at = first; at < end;) {
        const run r = run_at(self, at, end);
        make_run(self, r, (unsigned char *)to + (at - first) * size);
        at += r.count;
    }
}

/* Element j of the core is at j * step, except that the last is last. */
static void make_stretched(void *context, lks_span bytes, void *to)
{
    const lks_repeats *self = context;
    const int64_t size = element_bytes(self);
    const int64_t first = (int64_t)bytes.start / size, end = (int64_t)bytes.end / size;
    const int64_t last = self->core->count - 1, all = lks_operand_elements(&self->whole);
    const int64_t step = (all - 1) / lks_max(last, 1);
    memset(to, 0, bytes.end - bytes.start);
    for (int64_t j = lks_ceil_div(first, lks_max(step, 1)); j < last && j * step < end; j++)
        memcpy((char *)to + (j * step - first) * size, element(self->core, j), (size_t)size);
    if (end == all)
        memcpy((char *)to + (end - 1 - first) * size, element(self->core, last), (size_t)size);
}

/* ---- Folding ---- */

lks_shape_text lks_index_format(const lks_operand *operand, int64_t index)
{
    int64_t places[LKS_MAX_RANK] = {0};
    for (uint32_t axis = operand->rank; axis-- > 0; index /= operand->shape[axis])
        places[axis] = index % operand->shape[axis];
    return lks_shape_format(places, operand->rank);
}

/* Ascends with a float's value, and is highest for a NaN. */
static uint64_t rank_of(lks_type type, uint64_t bits)
{
    const uint64_t sign = type == LKS_BF16 ? 0x8000U : 0x80000000U;
    return bits & sign ? 2 * sign - 1 - bits : bits + sign;
}

static void report_copy(const lks_repeats *self, int64_t index, uint64_t bits, int64_t original)
{
    const lks_type type = self->whole.type;
    const lks_shape *shape = &self->core->shape;
    const lks_operand core = lks_operand_dense(type, LKS_READ, shape->extent, shape->rank);
    const uint64_t first = lks_array_bits(self->core, original);
    lks_fault_set(self->fault, LKS_REJECTED,
                  "%s%s is 0x%" PRIx64 " (%.9g), but %s%s, which has the same inputs, is 0x%" PRIx64
                  " (%.9g) (CNF-34)",
                  self->whole.name, lks_index_format(&self->whole, index).text, bits,
                  lks_bits_value(type, bits), self->whole.name,
                  lks_index_format(&core, original).text, first, lks_bits_value(type, first));
}

static void fold_copy(lks_repeats *self, int64_t index, uint64_t bits, int64_t original)
{
    const lks_type type = self->whole.type;
    if (!self->lowest) {
        report_copy(self, index, bits, original);
        return;
    }
    const uint64_t rank = rank_of(type, bits);
    const uint64_t first = rank_of(type, lks_array_bits(self->core, original));
    if (rank < rank_of(type, lks_array_bits(self->lowest, original)))
        lks_array_set_bits(self->lowest, original, bits);
    if (rank > rank_of(type, lks_array_bits(self->highest, original)))
        lks_array_set_bits(self->highest, original, bits);
    const uint64_t distance = rank > first ? rank - first : first - rank;
    self->differed = true;
    if (distance > self->distance) {
        self->distance = distance;
        self->furthest = index;
    }
}

static void fold_padding(const lks_repeats *self, run r, const unsigned char *from)
{
    const lks_type type = self->whole.type;
    if (from[0] == 0 && memcmp(from, from + 1, (uint64_t)r.count * lks_type_bytes(type) - 1) == 0)
        return;
    for (int64_t i = 0; i < r.count && self->fault->status == LKS_OK; i++) {
        const uint64_t bits = lks_element_bits(type, from, i);
        if (self->lowest ? lks_bits_value(type, bits) != 0 : bits != 0)
            lks_fault_set(self->fault, LKS_REJECTED,
                          "%s%s is 0x%" PRIx64 " (%.9g), but padding gets +0 (NUM-19)",
                          self->whole.name, lks_index_format(&self->whole, r.first + i).text, bits,
                          lks_bits_value(type, bits));
    }
}

static void fold_run(lks_repeats *self, run r, const unsigned char *from)
{
    const lks_type type = self->whole.type;
    const int64_t size = (int64_t)lks_type_bytes(type);
    const size_t original_bytes = (size_t)(r.originals * size);
    memcpy(element(self->core, r.start + r.phase), from, original_bytes);
    if (self->lowest) {
        memcpy(element(self->lowest, r.start + r.phase), from, original_bytes);
        memcpy(element(self->highest, r.start + r.phase), from, original_bytes);
    }
    /* If the run repeats itself, its first period stands for all of it. */
    if (r.count > r.period &&
        memcmp(from, from + r.period * size, (size_t)((r.count - r.period) * size)) == 0)
        r.count = r.period;
    for (int64_t done = r.originals, count = 0; done < r.count; done += count) {
        const int64_t phase = (r.phase + done) % r.period, original = r.start + phase;
        count = lks_min(r.count - done, r.period - phase);
        if (memcmp(from + done * size, element(self->core, original), (size_t)(count * size)) == 0)
            continue;
        for (int64_t i = 0; i < count && self->fault->status == LKS_OK; i++) {
            const uint64_t bits = lks_element_bits(type, from, done + i);
            if (bits != lks_array_bits(self->core, original + i))
                fold_copy(self, r.first + done + i, bits, original + i);
        }
    }
}

static void take(void *context, lks_span bytes, const void *from)
{
    lks_repeats *self = context;
    const int64_t size = element_bytes(self);
    const int64_t first = (int64_t)bytes.start / size, end = (int64_t)bytes.end / size;
    for (int64_t at = first; at < end && self->fault->status == LKS_OK;) {
        const run r = run_at(self, at, end);
        const unsigned char *data = (const unsigned char *)from + (at - first) * size;
        if (r.padding)
            fold_padding(self, r, data);
        else
            fold_run(self, r, data);
        at += r.count;
    }
}

lks_contents lks_repeats_contents(lks_repeats *repeats)
{
    return (lks_contents){.context = repeats, .make = make, .take = take};
}

lks_contents lks_stretched_contents(lks_repeats *repeats)
{
    return (lks_contents){.context = repeats, .make = make_stretched};
}
