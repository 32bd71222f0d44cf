#include "kernel_sample.h"

#include "seeded.h"
#include "sizes.h"

#include <lockstep/operations.h>
#include <stdlib.h>

enum { SEEDED_PLACES = 64, REACH_BYTES = 1 << 16 };

static int64_t places_of(const lks_operand *operand)
{
    return operand->rank == 3 ? operand->shape[0] * operand->shape[1]
                              : lks_operand_elements(operand);
}

/* The bytes of each of the operand's places, or 0 if it travels whole. Ids do, since one that the
 * memory happened to hold would set the status. */
static int64_t place_bytes(const lks_case_launch *whole, uint32_t i)
{
    const lks_operand *operand = &whole->operands[i], *first = &whole->operands[0];
    const lks_operand_types types = lks_operation_of(whole->launch.op)->operands[i].types;
    if (types == LKS_IS_I32 || types == LKS_IS_OPTIONAL_I32)
        return 0;
    if (operand->rank != first->rank || places_of(operand) != places_of(first) ||
        places_of(first) == 0 || json_object_get(whole->described[i], "strides"))
        return 0;
    return (int64_t)lks_operand_span_bytes(operand) / places_of(operand);
}

typedef struct chooser {
    lks_pool *pool;
    lks_sample ranges;
    int64_t places, reach;
} chooser;

/* With `reach` more on both sides. */
static void add_range(chooser *self, int64_t start, int64_t end)
{
    const lks_span range = {(uint64_t)lks_max(start - self->reach, 0),
                            (uint64_t)lks_min(end + self->reach, self->places)};
    if (range.start < range.end)
        (void)LKS_PUSH(self->pool, &self->ranges, &range);
}

static int by_start(const void *a, const void *b)
{
    const uint64_t first = ((const lks_span *)a)->start, second = ((const lks_span *)b)->start;
    return (first > second) - (first < second);
}

static void merge(lks_sample *ranges)
{
    if (ranges->count == 0)
        return;
    qsort(ranges->at, ranges->count, sizeof *ranges->at, by_start);
    lks_span *last = ranges->at;
    for (const lks_span *next = last + 1; next < ranges->at + ranges->count; next++) {
        if (next->start > last->end)
            *++last = *next;
        else if (next->end > last->end)
            last->end = next->end;
    }
    ranges->count = (size_t)(last - ranges->at) + 1;
}

/* The first copy of every element, each live position of a launch with lengths, and where rows
 * meet. */
static void add_rows(chooser *self, const lks_case_launch *core, const lks_case_launch *whole)
{
    const int64_t *period = core->operands[0].shape, *shape = whole->operands[0].shape;
    if (whole->operands[0].rank != 3) {
        add_range(self, 0, whole->operands[0].rank == 1 ? period[0] : self->places);
        return;
    }
    const int64_t *lengths = whole->launch.lengths;
    for (int64_t row = 0; row < (lengths ? shape[0] : period[0]); row++)
        add_range(self, row * shape[1],
                  row * shape[1] + lks_max(period[1], lengths ? lengths[row] : 0));
}

lks_sample lks_sample_choose(lks_trial *trial, const lks_case_launch *core,
                             const lks_case_launch *whole)
{
    chooser self = {.pool = &trial->pool, .places = places_of(&whole->operands[0])};
    int64_t widest = 0;
    for (uint32_t i = 0; i < whole->launch.operand_count; i++)
        widest = lks_max(widest, place_bytes(whole, i));
    self.reach = lks_max(REACH_BYTES / lks_max(widest, 1), 2);
    add_rows(&self, core, whole);
    add_range(&self, self.places, self.places);
    for (int64_t power = 1 << 15; power <= (int64_t)1 << 35; power *= 2) {
        add_range(&self, power, power);
        /* An element's size is a power of two, so these are counts of elements too. */
        for (uint32_t i = 0; i < whole->launch.operand_count; i++) {
            if (place_bytes(whole, i) > 0)
                add_range(&self, power / place_bytes(whole, i), power / place_bytes(whole, i));
        }
    }
    uint64_t random = trial->what->seed;
    for (int i = 0; i < SEEDED_PLACES; i++) {
        const int64_t place = lks_seeded_below(&random, self.places);
        add_range(&self, place, place);
    }
    merge(&self.ranges);
    return self.ranges;
}

void lks_sample_apply(lks_trial *trial, const lks_sample *sample, const lks_case_launch *whole,
                      uint32_t operand, lks_contents *contents)
{
    const uint64_t bytes = (uint64_t)place_bytes(whole, operand);
    lks_span *spans = bytes ? LKS_NEW(&trial->pool, lks_span, sample->count) : NULL;
    for (size_t i = 0; spans && i < sample->count; i++)
        spans[i] = (lks_span){sample->at[i].start * bytes, sample->at[i].end * bytes};
    contents->sample = spans;
    contents->sample_count = sample->count;
}
