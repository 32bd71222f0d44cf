/* Sharing a launch among threads. */
#include "tuned_call.h"

#include <stdatomic.h>

/* About the simple operations that one thread does while another wakes. */
#define WORK_FOR_A_THREAD 1.5e5

enum { MOVED_IN_AN_ITEM = 1 << 16, ELEMENTS_IN_AN_ITEM = 1 << 14, WORK_FOR_AN_ELEMENT = 4 };

int64_t lks_threads_for(const lks_kernel_call *call, double work)
{
    const int64_t most = lks_tuned_call_of(call)->threads;
    const double worth = work / WORK_FOR_A_THREAD;
    return worth >= (double)most ? most : lks_max((int64_t)worth, 1);
}

typedef struct queue {
    const lks_tuned_call *tuned;
    lks_item_function function;
    const void *plan;
    int64_t items;
    _Atomic int64_t next;
} queue;

/* Threads take items as they become free. No result depends on which thread took an item. */
static void take_items(void *argument, int64_t thread, int32_t worker)
{
    (void)worker;
    queue *shared = argument;
    const lks_tuned_call *tuned = shared->tuned;
    void *scratch =
        tuned->thread_bytes ? tuned->thread_scratch + (uint64_t)thread * tuned->thread_bytes : NULL;
    for (int64_t item; (item = atomic_fetch_add(&shared->next, 1)) < shared->items;)
        shared->function(&tuned->call, shared->plan, item, scratch);
}

void lks_for_items(const lks_kernel_call *call, lks_item_function function, const void *plan,
                   int64_t items, int64_t threads)
{
    queue shared = {lks_tuned_call_of(call), function, plan, items, 0};
    const lks_workers *workers = shared.tuned->workers;
    threads = lks_min(threads, items);
    if (threads > 1)
        workers->run(workers->context, take_items, &shared, threads);
    else
        take_items(&shared, 0, 0);
}

/* ---- Plain kernels, on a range of elements or of positions at a time ---- */

typedef struct ranges {
    int64_t step, end;
    lks_move *move; /* NULL for a formula */
} ranges;

static void run_range(const lks_kernel_call *call, const void *argument, int64_t item,
                      void *scratch)
{
    const ranges *plan = argument;
    const lks_range range = lks_range_from(item * plan->step, plan->step, plan->end);
    const lks_loops *loops = lks_loops_of(call);
    const lks_op op = call->launch->op;
    if (plan->move)
        plan->move(call, range);
    else if (loops->element_formulas[op])
        lks_apply_to_elements(call, loops->element_formulas[op], range);
    else
        lks_apply_to_positions(call, loops->position_formula(op), range, scratch);
}

static void for_ranges(const lks_kernel_call *call, ranges plan, double work_for_an_element)
{
    const double work = (double)lks_operand_elements(call->operands) * work_for_an_element;
    lks_for_items(call, run_range, &plan, lks_ceil_div(plan.end, plan.step),
                  lks_threads_for(call, work));
}

void lks_tuned_fill(const lks_kernel_call *call)
{
    const int64_t elements = lks_operand_elements(call->operands);
    for_ranges(call, (ranges){MOVED_IN_AN_ITEM, elements, lks_plain_fill}, 1);
}

void lks_tuned_convert(const lks_kernel_call *call)
{
    const int64_t elements = lks_operand_elements(call->operands);
    const bool copies = call->operands[0].type == call->operands[1].type;
    for_ranges(call, (ranges){MOVED_IN_AN_ITEM, elements, lks_plain_convert},
               copies ? 1 : WORK_FOR_AN_ELEMENT);
}

void lks_tuned_accumulate(const lks_kernel_call *call)
{
    const int64_t elements = lks_operand_elements(call->operands);
    for_ranges(call, (ranges){MOVED_IN_AN_ITEM, elements, lks_plain_accumulate}, 1);
}

void lks_tuned_element_formula(const lks_kernel_call *call)
{
    const int64_t elements = lks_operand_elements(call->operands);
    for_ranges(call, (ranges){ELEMENTS_IN_AN_ITEM, elements, NULL}, WORK_FOR_AN_ELEMENT);
}

void lks_tuned_position_formula(const lks_kernel_call *call)
{
    const int64_t step = lks_ceil_div(ELEMENTS_IN_AN_ITEM, lks_max(lks_width(call->operands), 1));
    for_ranges(call, (ranges){step, lks_positions(call->launch), NULL}, WORK_FOR_AN_ELEMENT);
}
