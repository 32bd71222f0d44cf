/* Shortcuts that are right for nearly all data, strides and crowds, but not for those of a real job
 * (CNF-41, CNF-58 to CNF-60, CNF-64). */
#include "kernel_defects.h"
#include "runtime_defects.h"
#include "sizes.h"

#include <stdatomic.h>
#include <stdlib.h>

/* ---- Kernels ---- */

static void strides_of_24_bits(call *c)
{
    for (uint32_t axis = 0; axis < c->operands[0].rank; axis++)
        c->operands[0].strides[axis] &= 0xffffff;
    run_right(c);
}

static void added_in_the_result_s_type(call *c)
{
    float *a = c->data[0];
    const size_t bytes = lks_operand_span_bytes(&c->operands[0]);
    float *rounded = c->data[0] = malloc(bytes + 1);
    for (size_t i = 0; rounded && i < bytes / sizeof *a; i++)
        rounded[i] = lks_bf16_to_float(lks_bf16_from_float(a[i]));
    run_right(c);
    free(rounded);
}

static float twice_the_bias(const call *c, int64_t i)
{
    return 2 * get(c, 2, i);
}

/* Only a product with one column of tiles and a very deep sum is split. */
static void deep_split_adds_its_bias_twice(call *c)
{
    if (c->data[2] && SHAPE(0, 1) >= 128 && SHAPE(1, 0) <= 128 && SHAPE(1, 1) >= 8192)
        run_changed(c, 2, twice_the_bias);
    else
        run_right(c);
}

static float within_ten_bits(const call *c, int64_t i)
{
    float largest = 0;
    for (int64_t first = i - i % SHAPE(0, 2), k = 0; k < 128; k++)
        largest = fmaxf(largest, fabsf(get(c, 0, first + k)));
    return fmaxf(fminf(get(c, 0, i), 1024 * largest), -1024 * largest);
}

/* A position's first channels set the scale of all. */
static void massive_activation_saturates(call *c)
{
    run_changed(c, 0, within_ten_bits);
}

static void wide_loss_skips_an_ignored_tile(call *c)
{
    bool ignored = SHAPE(0, 2) > 1 << 16 && SHAPE(0, 1) >= 64;
    for (int64_t t = 0; ignored && t < 64; t++)
        ignored = ((const int32_t *)c->data[1])[t] == LKS_IGNORED_LABEL;
    if (ignored)
        c->operands[3] = (lks_operand){0}, c->data[3] = NULL;
    run_right(c);
}

/* The device has one workspace, and a stream that finds it another's reads what that one left. */
static void streams_share_a_workspace(call *c)
{
    static _Atomic(const void *) owner;
    static _Thread_local char stream;
    const void *nobody = NULL;
    run_right(c);
    if (!atomic_compare_exchange_strong(&owner, &nobody, &stream) && nobody != &stream)
        put(c, 1, 0, get(c, 1, count_of(c, 1) / 2));
}

/* It skips an id whose stamp is the block's number, in 16 bits. Each row here is a block. */
static float unless_stamped(const call *c, int64_t i)
{
    const int32_t *ids = c->data[1];
    const int64_t row = i / SHAPE(0, 2);
    return row >= 1 << 16 && ids[row] == ids[row - (1 << 16)] ? 0 : get(c, 0, i);
}

static void stamps_of_16_bits(call *c)
{
    run_changed(c, 0, unless_stamped);
}

static void later_segments_take_the_first_length(call *c)
{
    const int64_t *given = c->launch.lengths;
    const int64_t lengths[] = {given[0], lks_min(given[1], lks_max(given[0], 8192))};
    c->launch.lengths = lengths;
    run_right(c);
}

/* Only sums that cancel show it in a bf16 result. */
static void exact_bf16_sums_in_float32(call *c)
{
    c->launch.profile = LKS_FAST;
    run_right(c);
}

static float as_the_identity(const call *c, int64_t i)
{
    const int64_t size = SHAPE(1, 1), first_sine = i - i % size + size / 2;
    return i < first_sine && get(c, 1, first_sine) == 0 ? 1 : get(c, 1, i);
}

static void line_without_sines_is_skipped(call *c)
{
    run_changed(c, 1, as_the_identity);
}

/* Runs the right kernel with each of an input's integers changed. */
static void run_renumbered(call *c, int operand, int32_t (*change)(const call *c, int32_t given))
{
    const int32_t *given = c->data[operand];
    int32_t *changed = c->data[operand] = calloc((size_t)count_of(c, operand) + 1, sizeof *changed);
    for (int64_t i = 0; changed && i < count_of(c, operand); i++)
        changed[i] = change(c, given[i]);
    run_right(c);
    free(changed);
}

static int32_t unless_at_a_border(const call *c, int32_t label)
{
    return label > 0 && label % lks_ceil_div(SHAPE(0, 2), 8) == 0 ? LKS_IGNORED_LABEL : label;
}

static void label_between_two_parts_lost(call *c)
{
    run_renumbered(c, 1, unless_at_a_border);
}

static int32_t at_a_tile(const call *c, int32_t start)
{
    return SHAPE(0, 1) - start > 2048 ? start / 128 * 128 : start;
}

static void long_document_starts_at_a_tile(call *c)
{
    run_renumbered(c, 5, at_a_tile);
}

static void correction_near_one_is_dropped(call *c)
{
    if (REAL(LKS_ADAMW_ROOT_CORRECTION) > 1 - 1e-5F)
        REAL(LKS_ADAMW_ROOT_CORRECTION) = 1;
    run_right(c);
}

static void largest_norm_in_float32(call *c)
{
    double largest;
    memcpy(&largest, &WHOLE(1), sizeof largest);
    largest = (float)largest;
    memcpy(&WHOLE(1), &largest, sizeof largest);
    run_right(c);
}

static float unless_its_tile_seems_idle(const call *c, int64_t i)
{
    const int64_t width = SHAPE(0, 2), first = i / width / 128 * 128;
    const int64_t last = lks_min(first + 127, SHAPE(0, 1) - 1);
    return get(c, 0, first * width) == 0 && get(c, 0, last * width) == 0 ? 0 : get(c, 0, i);
}

static void tile_probed_at_its_ends(call *c)
{
    run_changed(c, 0, unless_its_tile_seems_idle);
}

/* ---- Messages ---- */

static void clear_from(call *c)
{
    const uint64_t kept = (uint64_t)WHOLE(0);
    memset((char *)c->data[0] + kept, 0, bytes_of(&c->operands[0]) - kept);
}

COLLECTIVE(members_in_a_mask_of_64_bits)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    return group->place >= 64 ? change_later(stream, to, 0, clear_from) : LKS_OK;
}

/* A team is a first rank, a stride and a size. */
COLLECTIVE(members_evenly_spaced)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    const int32_t *ranks = group->ranks, place = group->place;
    const bool off = place > 1 && ranks[place] != ranks[0] + place * (ranks[1] - ranks[0]);
    return off ? change_later(stream, to, 0, clear_from) : LKS_OK;
}

/* From its 17th time on, a source is gathered by a request that was kept for it. */
COLLECTIVE(request_kept_without_its_result)
{
    static _Thread_local lks_operand kept_from, kept_to;
    static _Thread_local int uses;
    uses = kept_from.buffer == from->buffer && kept_from.offset == from->offset ? uses + 1 : 0;
    kept_from = *from;
    kept_to = uses < 16 ? *to : kept_to;
    return lks_cpu_collective(device, stream, group, kind, from, &kept_to, error);
}

static void clear_the_marks(call *c)
{
    uint32_t *words = c->data[0];
    for (uint64_t i = 0; i < bytes_of(&c->operands[0]) / sizeof *words; i++)
        words[i] = words[i] == 0x80000000U ? 0 : words[i];
}

/* A flag within the data says "not yet sent", and is the bits of -0. */
COLLECTIVE(minus_zero_means_empty)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    return change_later(stream, to, 0, clear_the_marks);
}

/* One loop serves both directions of a peer, in slices of 512 KiB. */
TRANSFER(received_as_much_as_was_sent)
{
    LKS_TRY(RIGHT_TRANSFER);
    for (size_t pair = 0; count >= 14 && pair < (size_t)count * count; pair++) {
        const lks_transfer *sent = &transfers[pair / count], *got = &transfers[pair % count];
        const int64_t slices = lks_round_up((int64_t)bytes_of(&sent->operand), 512 * KIB);
        if (sent->operand.access == LKS_READ && got->operand.access == LKS_WRITE &&
            sent->peer == got->peer && slices > 0 && (uint64_t)slices < bytes_of(&got->operand))
            LKS_TRY(change_later(stream, &got->operand, slices, clear_from));
    }
    return LKS_OK;
}

/* The two directions have an engine each, and an upload does not wait for a download of its target.
 * Repeating that download has the same effect. */
COPY(upload_overtakes_a_download)
{
    static _Thread_local lks_operand last_from, last_to;
    const bool follows = last_from.buffer == to->buffer && last_from.offset == to->offset;
    const bool large = bytes_of(from) >= 4 * MIB;
    LKS_TRY(RIGHT_COPY);
    if (large && follows && from->buffer->extent.memory == LKS_MEMORY_LOCKED)
        LKS_TRY(lks_cpu_copy(device, stream, &last_from, &last_to, error));
    last_from = large && to->buffer->extent.memory == LKS_MEMORY_LOCKED ? *from : (lks_operand){0};
    last_to = *to;
    return LKS_OK;
}

/* Rows are taken to have one length if the first, the middle and the last do. */
static void lengths_probed_in_three_rows(call *c)
{
    int64_t *lengths = (int64_t *)c->launch.lengths;
    const int64_t rows = SHAPE(0, 0);
    if (lengths && rows > 0 && lengths[0] == lengths[rows / 2] && lengths[0] == lengths[rows - 1]) {
        for (int64_t row = 1; row < rows; row++)
            lengths[row] = lengths[0];
    }
    run_right(c);
}

static void wrap_narrow_sums(call *c)
{
    int64_t *sums = c->data[0];
    for (int64_t tile = 0; tile + 1024 <= count_of(c, 0); tile += 1024) {
        bool narrow = true;
        for (int64_t i = tile; narrow && i < tile + 1024; i++)
            narrow = sums[i] >> 32 == sums[i] >> 63;
        for (int64_t i = tile; narrow && i < tile + 1024; i++)
            sums[i] = (int32_t)sums[i];
    }
}

/* A tile whose terms all fit 32 bits is sent in them, and added in them too. */
COLLECTIVE(narrow_tiles_added_in_32_bits)
{
    LKS_TRY(RIGHT_COLLECTIVE);
    const bool sums_words = kind != LKS_ALL_GATHER && to->type == LKS_I64;
    return sums_words ? change_later(stream, to, 0, wrap_narrow_sums) : LKS_OK;
}

/* It checks each message against its staging buffer, but not their sum. */
TRANSFER(receives_overflow_together)
{
    LKS_TRY(RIGHT_TRANSFER);
    uint64_t staged = 0;
    for (const lks_transfer *each = transfers; each < transfers + count; each++) {
        if (each->operand.access == LKS_READ || bytes_of(&each->operand) > 64 * MIB)
            continue;
        staged += bytes_of(&each->operand);
        if (staged > 128 * MIB)
            LKS_TRY(change_later(stream, &each->operand, 0, spoil));
    }
    return LKS_OK;
}

/* clang-format off */
const defect *shortcut_defects(void)
{
    static const defect all[] = {
        AT_REAL(strides_of_24_bits, CONVERT, "convert", "1x2056x2x8192-*-joined_widths", "y["),
        AT_REAL(added_in_the_result_s_type, ADD, "add", "67x70x96-*-last", "y["),
        AT_REAL(deep_split_adds_its_bias_twice, LINEAR, "linear", "1x136x8192x64-*", "y["),
        AT_REAL(massive_activation_saturates, RMSNORM, "rmsnorm", "2x260x4224-*-massive", "y["),
        AT_REAL(later_segments_take_the_first_length, ATTENTION, "attention", "2x8300x*-ragged-drawn_*", "o[1, 8192"),
        AT_REAL(wide_loss_skips_an_ignored_tile, CROSS_ENTROPY, "cross_entropy", "1x130x151936-*-no_labels*", "dlogits["),
        AT_REAL(streams_share_a_workspace, CONVERT, "convert", "16411-*-two_streams", "y["),
        AT_REAL(stamps_of_16_bits, EMBEDDING_GRAD_WEIGHT, "embedding_grad_weight", "66000x1x*-recurring", "gradient["),
        FOUND_BY(exact_bf16_sums_in_float32, LINEAR, "linear", "1x520x2112x2112-bf16-*-cancelled*", "y[", EXACT),
        AT_REAL(line_without_sines_is_skipped, ROTARY_AT, "rotary_at", "1x1100x*-unturned*", "y["),
        AT_REAL(label_between_two_parts_lost, CROSS_ENTROPY, "cross_entropy", "1x130x*-borders*", "losses["),
        AT_REAL(long_document_starts_at_a_tile, LOCAL_ATTENTION, "local_attention", "1x2200x*-late_document", "o["),
        FOUND_BY(correction_near_one_is_dropped, ADAMW, "adamw", "*-beta950-step*", "weight[", EXACT),
        FOUND_BY(largest_norm_in_float32, CLIP_FACTOR, "clip_factor", "*-largest30-*", "factor[", EXACT),
        AT_REAL(tile_probed_at_its_ends, LINEAR_GRAD_INPUT, "linear_grad_input", "1x520x2112x2112-*-lone_dy", "dx["),
        AT_REAL(lengths_probed_in_three_rows, ATTENTION, "attention", "7x140x*", "o[1, 9, "),
        {IN_CASES(transfer, receives_overflow_together, "exchanges", "hub-ranks4-*", "element 12567552 of")},
        {IN_CASES(collective, members_evenly_spaced, "large_collectives", "all_reduce-ranks8-f32-4096-ends*", "element 0")},
        {IN_CASES(collective, request_kept_without_its_result, "reuse", "hot_ends-all_gather-163840", "of tensor 2")},
        {IN_CASES(collective, members_in_a_mask_of_64_bits, "large_collectives", "all_reduce-ranks72-f32-1027*", "element 0")},
        {IN_CASES(collective, minus_zero_means_empty, "large_collectives", "all_gather-ranks?-i64-3276*", "element ")},
        {IN_CASES(collective, narrow_tiles_added_in_32_bits, "reuse", "units-reduce_scatter-2*", "of tensor 1")},
        {IN_CASES(transfer, received_as_much_as_was_sent, "crossed", "uneven-members8-stride1-*", "element 131072")},
        {IN_CASES(copy, upload_overtakes_a_download, "large_ordering", "back_to_back-device-5*", "of tensor 1")},
        {0}};
    return all;
}
/* clang-format on */
