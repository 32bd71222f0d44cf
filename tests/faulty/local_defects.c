/* Kernels that see the wrong keys, turn by the wrong positions, or mix up heads (CNF-70). */
#include "kernel_defects.h"
#include "sizes.h"

#include <lockstep/visible.h>
#include <stdlib.h>

/* ---- Local attention ---- */

/* Runs the right kernel with start(c, the row's starts, t) at each position. */
static void run_with_starts(call *c,
                            int64_t (*start)(const call *c, const int32_t *starts, int64_t t))
{
    const int place = lks_starts_operand(&c->launch);
    if (place < 0) {
        run_right(c);
        return;
    }
    const int32_t *given = c->data[place];
    int32_t *changed = calloc((size_t)count_of(c, place) + 1, sizeof *changed);
    for (int64_t i = 0, t; changed && i < count_of(c, place); i++) {
        t = i % SHAPE(0, 1);
        changed[i] = (int32_t)start(c, given + i - t, t);
    }
    c->data[place] = changed;
    run_right(c);
    free(changed);
}

static int64_t row_start(const call *c, const int32_t *starts, int64_t t)
{
    (void)c, (void)starts, (void)t;
    return 0;
}

static void documents_ignored(call *c)
{
    run_with_starts(c, row_start);
}

static int64_t one_earlier(const call *c, const int32_t *starts, int64_t t)
{
    (void)c;
    return starts[t] > 0 ? starts[t] - 1 : starts[t];
}

static void last_key_of_the_document_before(call *c)
{
    run_with_starts(c, one_earlier);
}

static int64_t of_the_first_row(const call *c, const int32_t *starts, int64_t t)
{
    const int32_t *first_row = c->data[lks_starts_operand(&c->launch)];
    return !c->launch.lengths || t < c->launch.lengths[0] ? first_row[t] : starts[t];
}

static void documents_of_the_first_row(call *c)
{
    run_with_starts(c, of_the_first_row);
}

/* As if only the tile on the diagonal were masked, and earlier ones taken or skipped whole. */
static int64_t whole_tiles(const call *c, const int32_t *starts, int64_t t)
{
    (void)c;
    return starts[t] / 64 < t / 64 && starts[t] % 64 == 1 ? starts[t] - 1 : starts[t];
}

static void tile_taken_whole(call *c)
{
    run_with_starts(c, whole_tiles);
}

static int64_t within_the_block(const call *c, const int32_t *starts, int64_t t)
{
    (void)c;
    return lks_max(starts[t], t - t % LKS_BLOCK_POSITIONS);
}

static void document_cut_at_a_block(call *c)
{
    run_with_starts(c, within_the_block);
}

static int64_t as_16_bits(const call *c, const int32_t *starts, int64_t t)
{
    (void)c;
    return lks_min(starts[t], UINT16_MAX);
}

static void starts_in_16_bits(call *c)
{
    run_with_starts(c, as_16_bits);
}

static void disorder_unreported(call *c)
{
    int32_t elsewhere = 0;
    c->data[c->launch.operand_count - 1] = &elsewhere;
    run_right(c);
}

/* FlashAttention's window_size counts the keys before a query's own. */
static void window_one_too_long(call *c)
{
    WHOLE(1) += WHOLE(1) > 0 && WHOLE(1) < INT64_MAX;
    run_right(c);
}

static void long_window_one_too_short(call *c)
{
    WHOLE(1) -= WHOLE(1) >= 4096;
    run_right(c);
}

static void window_ignored_in_documents(call *c)
{
    if (lks_starts_operand(&c->launch) >= 0)
        WHOLE(1) = 0;
    run_right(c);
}

static void window_in_32_bits(call *c)
{
    WHOLE(1) = (uint32_t)WHOLE(1);
    run_right(c);
}

/* ---- The rotation ---- */

static void positions_do_not_restart(call *c)
{
    int32_t *counted = calloc((size_t)count_of(c, 3) + 1, sizeof *counted);
    for (int64_t i = 0; counted && i < count_of(c, 3); i++)
        counted[i] = (int32_t)(i % SHAPE(0, 1) % lks_max(SHAPE(1, 0), 1));
    c->data[3] = counted;
    run_right(c);
    free(counted);
}

static void table_taken_for_as_long_as_a_row(call *c)
{
    SHAPE(1, 0) = lks_min(SHAPE(1, 0), SHAPE(0, 1));
    run_right(c);
}

/* ---- The norm of each head ---- */

static float of_the_first_head(const call *c, int64_t i)
{
    return get(c, 2, i - i % SHAPE(2, 2));
}

static void heads_share_one_rstd(call *c)
{
    run_changed(c, 2, of_the_first_head);
}

static float without_late_heads(const call *c, int64_t i)
{
    return i % SHAPE(0, 2) / SHAPE(3, 0) < 32 ? get(c, 0, i) : 0;
}

static void only_32_heads_summed(call *c)
{
    run_changed(c, 0, without_late_heads);
}

static float late_heads_of_the_first_block(const call *c, int64_t i)
{
    return get(c, 2, i % SHAPE(2, 2) < 32 ? i : i % (LKS_BLOCK_POSITIONS * SHAPE(2, 2)));
}

static void second_pass_forgets_its_block(call *c)
{
    run_changed(c, 2, late_heads_of_the_first_block);
}

static void mean_over_all_heads(call *c)
{
    run_right(c);
    for (int64_t i = 0; i < count_of(c, 3); i++)
        put(c, 3, i, get(c, 3, i) * sqrtf((float)SHAPE(3, 2)));
}

/* A reshape to [R, T H, D], which makes one sum of all the heads of a block. */
static void heads_in_one_contribution(call *c)
{
    int64_t lengths[8] = {0};
    const int64_t heads = SHAPE(2, 2);
    for (int64_t row = 0; row < lks_min(SHAPE(0, 0), LKS_COUNT(lengths)); row++)
        lengths[row] = (c->launch.lengths ? c->launch.lengths[row] : SHAPE(0, 1)) * heads;
    for (int i = 0; i < 3 && SHAPE(0, 0) <= (int64_t)LKS_COUNT(lengths); i++) {
        const int64_t shape[] = {SHAPE(i, 0), SHAPE(i, 1) * heads, i < 2 ? SHAPE(3, 0) : 1};
        c->operands[i] = lks_operand_dense(c->operands[i].type, LKS_READ, shape, 3);
        c->launch.lengths = lengths;
    }
    run_right(c);
}

/* ---- Only at real sizes ---- */

/* The documents of a long row are kept for as long as their address is the same. */
static void documents_gone_stale(call *c)
{
    static struct {
        const void *address;
        int32_t starts[1 << 15];
    } kept;
    const int place = lks_starts_operand(&c->launch);
    if (place >= 0 && SHAPE(0, 1) >= 1024 && count_of(c, place) <= 1 << 15) {
        if (kept.address != c->data[place])
            memcpy(kept.starts, c->data[place], lks_operand_span_bytes(&c->operands[place]));
        kept.address = c->data[place];
        c->data[place] = kept.starts;
    }
    run_right(c);
}

static void aligned_window_one_too_long(call *c)
{
    WHOLE(1) += WHOLE(1) >= 1024 && WHOLE(1) % 128 == 0;
    run_right(c);
}

static void packed_rows_ignore_a_long_window(call *c)
{
    if (lks_starts_operand(&c->launch) >= 0 && WHOLE(1) >= 1024)
        WHOLE(1) = 0;
    run_right(c);
}

/* It counts the tiles before the window from the document's start, rounded up. */
static int64_t whole_tiles_skipped(const call *c, const int32_t *starts, int64_t t)
{
    const int64_t before = t - WHOLE(1) + 1 - starts[t];
    return before > 0 ? (before / 128 + lks_ceil_div(starts[t], 128)) * 128 : starts[t];
}

static void window_s_edge_lost_in_a_late_document(call *c)
{
    run_with_starts(c, whole_tiles_skipped);
}

/* It counts a long document's chunks by its length, but cuts them at the row's multiples. */
static float without_the_last_chunk(const call *c, int64_t i)
{
    enum { CHUNK = 4096 };
    const int32_t *starts = c->data[lks_starts_operand(&c->launch)];
    const int64_t start = starts[SHAPE(0, 1) - 1], length = SHAPE(0, 1) - start;
    const int64_t covered = (start / CHUNK + lks_ceil_div(length, CHUNK)) * CHUNK;
    return length > 2 * CHUNK && i / SHAPE(0, 2) >= covered ? 0 : get(c, 0, i);
}

static void long_document_lacks_a_chunk(call *c)
{
    run_changed(c, 0, without_the_last_chunk);
}

static void long_rows_do_not_repeat(call *c)
{
    enum { DQ = 6 };
    static int launches;
    run_right(c);
    if (SHAPE(0, 1) > 4096 && launches++ % 2)
        put(c, DQ, count_of(c, DQ) - 1, get(c, DQ, count_of(c, DQ) - 1) * (1 + 0x1p-7F));
}

static void many_heads_turn_forwards(call *c)
{
    if (SHAPE(0, 2) >= 64 * 128)
        WHOLE(0) = 0;
    run_right(c);
}

static void second_stage_stores(call *c)
{
    enum { RSTD = 2, GRADIENT = 3 };
    if (count_of(c, RSTD) > 1 << 17)
        memset(c->data[GRADIENT], 0, lks_operand_span_bytes(&c->operands[GRADIENT]));
    run_right(c);
}

const defect *local_defects(void)
{
    /* clang-format off */
    static const defect all[] = {
        AT_REAL(documents_ignored, LOCAL_ATTENTION, "local_attention", "5x37x1x2x8x0-bf16-ragged", "o["),
        AT_REAL(last_key_of_the_document_before, LOCAL_ATTENTION_GRAD, "local_attention_grad", "*-bf16-every_64", "dq["),
        AT_REAL(documents_of_the_first_row, LOCAL_ATTENTION, "local_attention", "5x37x1x2x8x0-bf16-ragged", "o[1, "),
        AT_REAL(tile_taken_whole, LOCAL_ATTENTION, "local_attention", "*-bf16-every_65", "o[0, 65"),
        AT_REAL(document_cut_at_a_block, LOCAL_ATTENTION, "local_attention", "*-every_1023", "o[0, "),
        AT_REAL(starts_in_16_bits, LOCAL_ATTENTION, "local_attention", "1x66000x*", "o[0, 6"),
        AT_REAL(disorder_unreported, LOCAL_ATTENTION, "local_attention", "*-bf16-falling_starts", "status["),
        AT_REAL(window_one_too_long, LOCAL_ATTENTION_GRAD, "local_attention_grad", "1x330x1x2x32x64-bf16-*", "dq["),
        AT_REAL(long_window_one_too_short, LOCAL_ATTENTION, "local_attention", "1x4230x*", "o[0, 4"),
        AT_REAL(window_ignored_in_documents, LOCAL_ATTENTION, "local_attention", "*-bf16-ragged-every_100000", "o["),
        AT_REAL(window_in_32_bits, LOCAL_ATTENTION, "local_attention", "*x4294967298-bf16-*", "o["),
        AT_REAL(positions_do_not_restart, ROTARY_AT, "rotary_at", "3x5x3x6x7-bf16-ragged", "y["),
        AT_REAL(table_taken_for_as_long_as_a_row, ROTARY_AT, "rotary_at", "3x5x3x6x7-bf16-ragged", "y["),
        AT_REAL(mean_over_all_heads, HEAD_RMSNORM, "head_rmsnorm", "3x5x3x7-bf16", "rstd["),
        AT_REAL(heads_share_one_rstd, HEAD_RMSNORM_GRAD_INPUT, "head_rmsnorm_grad_input", "3x5x3x7-bf16", "dx["),
        AT_REAL(only_32_heads_summed, HEAD_RMSNORM_GRAD_WEIGHT, "head_rmsnorm_grad_weight", "1x259x40x128-*", "gradient["),
        FOUND_BY(heads_in_one_contribution, HEAD_RMSNORM_GRAD_WEIGHT, "head_rmsnorm_grad_weight", "3x5x3x7-bf16-ragged", "gradient[", ROUNDING),
        AT_REAL(documents_gone_stale, LOCAL_ATTENTION, "local_attention", "1x*x48-bf16-crossed_both-rewritten", "["),
        AT_REAL(aligned_window_one_too_long, LOCAL_ATTENTION_GRAD, "local_attention_grad", "*-bf16-echo_1024", "["),
        AT_REAL(packed_rows_ignore_a_long_window, LOCAL_ATTENTION, "local_attention", "1x1160x*-packed_echo", "o["),
        AT_REAL(long_document_lacks_a_chunk, LOCAL_ATTENTION_GRAD, "local_attention_grad", "1x16424x*-late_document", "dq["),
        AT_REAL(window_s_edge_lost_in_a_late_document, LOCAL_ATTENTION, "local_attention", "1x1424x*-late_echo", "o[0, 11"),
        IN_FAST(long_rows_do_not_repeat, LOCAL_ATTENTION_GRAD, "local_attention_grad", "1x*x48-bf16-crossed_both-twice", "NUM-44"),
        AT_REAL(many_heads_turn_forwards, ROTARY_AT, "rotary_at", "*-crossed_both-back", "y["),
        AT_REAL(second_pass_forgets_its_block, HEAD_RMSNORM_GRAD_WEIGHT, "head_rmsnorm_grad_weight", "1x1100x40x128-*", "gradient["),
        AT_REAL(second_stage_stores, HEAD_RMSNORM_GRAD_WEIGHT, "head_rmsnorm_grad_weight", "1x65545x2x1-bf16-*", "gradient["),
        {0}};
    /* clang-format on */
    return all;
}
