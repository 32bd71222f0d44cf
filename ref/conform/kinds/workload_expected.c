#include "workload_expected.h"

#include "seeded.h"

#include <lockstep/operand.h>
#include <stdlib.h>
#include <string.h>

lks_status lks_expected_start(lks_expected *expected, const lks_workload *workload, lks_pool *pool,
                              lks_error *error)
{
    *expected = (lks_expected){
        workload, pool, workload->seed,
        LKS_NEW(pool, lks_patterned, workload->tensors.count * (size_t)workload->ranks)};
    return expected->held ? LKS_OK : lks_fail_memory(error);
}

static uint64_t draw_multiplier(uint64_t *random, const lks_workload_tensor *tensor, int32_t rank,
                                int64_t bound)
{
    if (bound == 0)
        return 0;
    const uint64_t bits = lks_seeded_next(random);
    if (tensor->units) /* so that a sum of two needs one bit more than either */
        return 17 + bits % 16;
    if (tensor->arithmetic != LKS_F32) /* one odd term, or a sum over 2n ranks would be even */
        return rank == 0 ? bits | 1 : bits << 2 | 2;
    const uint64_t magnitude = 1 + bits / 2 % (uint64_t)bound;
    return bits % 2 ? magnitude : 0 - magnitude;
}

void lks_expected_renew(lks_expected *expected, size_t tensor, int64_t bound)
{
    const lks_workload_tensor *given = &expected->workload->tensors.at[tensor];
    for (int32_t rank = 0; rank < expected->workload->ranks; rank++)
        *lks_expected_of(expected, tensor, rank) = (lks_patterned){
            .whole = {given->arithmetic, draw_multiplier(&expected->random, given, rank, bound),
                      .units = given->units}};
}

lks_status lks_expected_touch(lks_expected *expected, size_t tensor, lks_error *error)
{
    const int64_t bytes = expected->workload->tensors.at[tensor].bytes;
    for (int32_t rank = 0; rank < expected->workload->ranks; rank++) {
        lks_patterned *held = lks_expected_of(expected, tensor, rank);
        if (held->parts || expected->workload->sampled)
            return lks_fail(error, LKS_BAD_INPUT,
                            "to be touched, tensor %zu must hold one pattern, and not be sampled",
                            tensor);
        held->whole.spot = (uint64_t)(held->whole.first + bytes * 431 / 1009) / sizeof(uint64_t);
        held->whole.extra++;
    }
    return LKS_OK;
}

/* Tensor `a` must have `times` the bytes of tensor `b`. */
static lks_status check_sizes(const lks_expected *expected, size_t a, size_t b, int32_t times,
                              lks_error *error)
{
    const lks_workload_tensor *tensors = expected->workload->tensors.at;
    if (tensors[a].bytes != times * tensors[b].bytes)
        return lks_fail(error, LKS_BAD_INPUT,
                        "tensor %zu must have %d times the bytes of tensor %zu", a, times, b);
    return LKS_OK;
}

/* CNF-42: only then do the windows of a part lie on those of its whole. */
static lks_status check_windows(const lks_workload *workload, const lks_workload_step *step,
                                size_t smaller, lks_error *error)
{
    if (workload->sampled &&
        (step->part > 1 || workload->tensors.at[smaller].bytes > workload->smallest))
        return lks_fail(error, LKS_BAD_INPUT,
                        "in a sampled case, tensor %zu must be the smallest, and move whole",
                        smaller);
    return LKS_OK;
}

/* Only multiples of one stretch of one sequence have a pattern as their sum. */
static lks_status add_up(const lks_patterned *terms, int32_t count, lks_type type,
                         lks_patterned *sum, lks_error *error)
{
    lks_data_pattern total = {type, .first = terms[0].whole.first, .units = terms[0].whole.units};
    int64_t magnitudes = 0;
    for (int32_t i = 0; i < count; i++) {
        const lks_data_pattern *term = &terms[i].whole;
        if (terms[i].parts || term->arithmetic != type || term->first != total.first ||
            term->units != total.units || (term->extra && total.extra && term->spot != total.spot))
            return lks_fail(error, LKS_BAD_INPUT, "the terms of a sum must be like patterns of %s",
                            lks_type_name(type));
        total.multiplier += term->multiplier;
        total.spot = term->extra ? term->spot : total.spot;
        total.extra += term->extra;
        if (type == LKS_F32)
            magnitudes += llabs((int64_t)term->multiplier) + (int64_t)term->extra;
    }
    if (magnitudes > LKS_PATTERN_FLOAT_LIMIT)
        return lks_fail(error, LKS_BAD_INPUT,
                        "a float sum may round: give its fills a lower bound");
    *sum = (lks_patterned){.whole = total};
    return LKS_OK;
}

static lks_status gather(lks_pool *pool, const lks_patterned *terms, int32_t count,
                         lks_patterned *all, lks_error *error)
{
    lks_data_pattern *parts = LKS_NEW(pool, lks_data_pattern, (size_t)count);
    if (!parts)
        return lks_fail_memory(error);
    for (int32_t i = 0; i < count; i++) {
        if (terms[i].parts)
            return lks_fail(error, LKS_BAD_INPUT, "what was gathered cannot be gathered again");
        parts[i] = terms[i].whole;
    }
    *all = (lks_patterned){.parts = parts, .part_count = count};
    return LKS_OK;
}

/* The first of the tensor's `part` equal parts gets `made`, and the rest stays. */
static lks_status store(lks_expected *expected, size_t tensor, int32_t rank, int64_t part,
                        lks_patterned made, lks_error *error)
{
    lks_patterned *held = lks_expected_of(expected, tensor, rank);
    if (part == 1) {
        *held = made;
        return LKS_OK;
    }
    const lks_workload_tensor *given = &expected->workload->tensors.at[tensor];
    const int64_t leading = made.parts ? made.part_count : 1, count = leading * part;
    if (held->parts || given->count % count != 0)
        return lks_fail(error, LKS_BAD_INPUT,
                        "tensor %zu must hold one pattern, and have equal parts", tensor);
    lks_data_pattern *parts = LKS_NEW(expected->pool, lks_data_pattern, (size_t)count);
    if (!parts)
        return lks_fail_memory(error);
    memcpy(parts, made.parts ? made.parts : &made.whole, (size_t)leading * sizeof *parts);
    for (int64_t i = leading; i < count; i++) {
        parts[i] = held->whole;
        parts[i].first += i * (given->bytes / count);
    }
    *held = (lks_patterned){.parts = parts, .part_count = (int32_t)count};
    return LKS_OK;
}

/* Gives one tensor what another holds. */
static lks_status store_copy(lks_expected *expected, size_t tensor, int32_t rank, int64_t part,
                             const lks_patterned *source, lks_error *error)
{
    if (part > 1 && source->parts)
        return lks_fail(error, LKS_BAD_INPUT, "a part is taken only of one pattern");
    return store(expected, tensor, rank, part, *source, error);
}

static lks_status follow_collective(lks_expected *expected, const lks_workload_step *step,
                                    const lks_rank_group *group, size_t from, size_t to,
                                    lks_error *error)
{
    const lks_workload_action action = step->action;
    const lks_workload_tensor *result = &expected->workload->tensors.at[to];
    lks_patterned terms[LKS_CASE_MOST_RANKS] = {0}, whole;
    for (int32_t place = 0; place < group->count; place++)
        terms[place] = *lks_expected_of(expected, from, group->ranks[place]);
    if (action != LKS_DO_ALL_REDUCE)
        LKS_TRY(check_windows(expected->workload, step, action == LKS_DO_ALL_GATHER ? from : to,
                              error));
    if (action == LKS_DO_ALL_GATHER) {
        LKS_TRY(check_sizes(expected, to, from, group->count, error));
        LKS_TRY(gather(expected->pool, terms, group->count, &whole, error));
    } else {
        LKS_TRY(
            check_sizes(expected, from, to, action == LKS_DO_ALL_REDUCE ? 1 : group->count, error));
        LKS_TRY(add_up(terms, group->count, result->type, &whole, error));
    }
    for (int32_t place = 0; place < group->count; place++) {
        LKS_TRY(store(expected, to, group->ranks[place], step->part, whole, error));
        if (action == LKS_DO_REDUCE_SCATTER)
            whole.whole.first += result->bytes / step->part;
    }
    return LKS_OK;
}

static lks_status follow_transfer(lks_expected *expected, const lks_workload_step *step,
                                  int64_t turn, const lks_rank_group *group, lks_error *error)
{
    for (size_t i = 0; i < step->messages.count; i++) {
        const lks_workload_message *message = &step->messages.at[i];
        const size_t from = lks_rotation_at(message->from, turn);
        const size_t to = lks_rotation_at(message->to, turn);
        const int32_t receiver = lks_message_receiver(message, group->place, group->count);
        LKS_TRY(check_sizes(expected, from, to, 1, error));
        if (receiver >= 0)
            LKS_TRY(store_copy(expected, to, group->ranks[receiver], step->part,
                               lks_expected_of(expected, from, group->ranks[group->place]), error));
    }
    return LKS_OK;
}

static lks_status follow_rank(lks_expected *expected, const lks_workload_step *step, int64_t turn,
                              int32_t rank, lks_error *error)
{
    const lks_rank_group *group = lks_workload_group(expected->workload, step->communicator, rank);
    const size_t from = lks_rotation_at(step->from, turn), to = lks_rotation_at(step->to, turn);
    if (step->action == LKS_DO_TRANSFER)
        return follow_transfer(expected, step, turn, group, error);
    if (step->action <= LKS_DO_ALL_REDUCE) /* once for each group */
        return group->place == 0 ? follow_collective(expected, step, group, from, to, error)
                                 : LKS_OK;
    LKS_TRY(check_sizes(expected, from, to, 1, error));
    const lks_patterned terms[] = {*lks_expected_of(expected, from, rank),
                                   *lks_expected_of(expected, to, rank)};
    lks_patterned made = terms[0];
    if (step->action == LKS_DO_ADD)
        LKS_TRY(add_up(terms, 2, expected->workload->tensors.at[to].type, &made, error));
    return store_copy(expected, to, rank, step->part, &made, error);
}

lks_status lks_expected_follow(lks_expected *expected, const lks_workload_step *step, int64_t turn,
                               lks_error *error)
{
    for (int32_t rank = 0; rank < expected->workload->ranks; rank++)
        LKS_TRY(follow_rank(expected, step, turn, rank, error));
    return LKS_OK;
}
