#include "kernel_earlier.h"

#include "kernel_issue.h"
#include "sizes.h"

#include <lockstep/scalar.h>
#include <string.h>

/* The elements of the longest row's live positions, or else all. */
static lks_span surely_live(const lks_launch *launch, const lks_operand *operand)
{
    const int64_t *lengths = launch->lengths, *shape = operand->shape;
    if (!lengths || operand->rank != 3 || shape[0] == 0 ||
        shape[0] != launch->operands[0].shape[0] || shape[1] != launch->operands[0].shape[1])
        return (lks_span){0, (uint64_t)lks_operand_elements(operand)};
    int64_t longest = 0;
    for (int64_t row = 0; row < shape[0]; row++)
        longest = lengths[row] > lengths[longest] ? row : longest;
    const int64_t first = longest * shape[1];
    return (lks_span){(uint64_t)(first * shape[2]),
                      (uint64_t)((first + lengths[longest]) * shape[2])};
}

/* Coarse, as weights are that came from a bf16 file, and activations before they grew; or ones, as
 * a norm's first weights and the factor of an unclipped step are. */
static void make_plain(lks_earlier how, lks_type type, void *elements, int64_t count)
{
    lks_array array = {.type = type, .count = count, .data = elements};
    for (int64_t i = 0; i < count; i++) {
        const float small = (float)lks_array_value(&array, i) * 0x1p-12F;
        lks_array_set(&array, i,
                      how == LKS_ONES ? 1 : lks_bf16_to_float(lks_bf16_from_float(small)));
    }
}

/* Each element is one place later, so a cache that goes by sums or counts sees no change. */
static void make_moved(const lks_issued_tensor *self, lks_span bytes, char *to)
{
    const lks_contents *given = &self->contents;
    const uint64_t size = lks_type_bytes(self->placed->type);
    const uint64_t all = lks_operand_span_bytes(self->placed);
    const uint64_t before = bytes.start > 0 ? bytes.start : all;
    given->make(given->context, (lks_span){before - size, before}, to);
    given->make(given->context, (lks_span){bytes.start, bytes.end - size}, to + size);
}

/* Starts name places, so they follow the move. A row's first document stays at 0. */
static void follow_move(const lks_operand *placed, lks_span bytes, int32_t *starts)
{
    const int64_t first = (int64_t)(bytes.start / sizeof *starts);
    for (int64_t i = first; i < (int64_t)(bytes.end / sizeof *starts); i++, starts++)
        *starts = *starts > 0 && *starts < i % placed->shape[1] ? *starts + 1 : 0;
}

/* Changes lie away from the tensor's ends. Floats keep their middle too, which a cache may look
 * at. A few zeros would hide within a sum's tolerance, so a few floats become large instead. */
static void make_changed(const lks_issued_tensor *self, lks_span bytes, void *to)
{
    enum { LARGE_FLOAT_BYTE = 0x47 };
    const int64_t size = (int64_t)lks_type_bytes(self->placed->type);
    const lks_span live = surely_live(self->launch, self->placed);
    const bool few = self->differs == LKS_FEW, floats = lks_type_is_float(self->placed->type);
    const int64_t count = (int64_t)(live.end - live.start);
    const int64_t first = (int64_t)live.start + (few ? count * 431 / 1009 : count * 3 / 7);
    const int64_t part = self->placed->type == LKS_I32 ? count / 2 : count / 64;
    const int64_t changed = few ? lks_min(part, 2) : part;
    const int64_t start = lks_max(first * size, (int64_t)bytes.start);
    const int64_t end = lks_min((first + changed + 1) * size, (int64_t)bytes.end);
    self->contents.make(self->contents.context, bytes, to);
    if ((self->differs == LKS_COARSE || self->differs == LKS_ONES) && floats)
        make_plain(self->differs, self->placed->type, to,
                   (int64_t)(bytes.end - bytes.start) / size);
    else if (start < end)
        memset((char *)to + (start - (int64_t)bytes.start), few && floats ? LARGE_FLOAT_BYTE : 0,
               (size_t)(end - start));
}

void lks_make_earlier(void *context, lks_span bytes, void *to)
{
    const lks_issued_tensor *self = context;
    if (self->differs != LKS_MOVED) {
        make_changed(self, bytes, to);
    } else if (bytes.start < bytes.end) {
        make_moved(self, bytes, to);
        if (self->holds_starts)
            follow_move(self->placed, bytes, to);
    }
}
