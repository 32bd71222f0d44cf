#include "kernel_views.h"

#include "sizes.h"

/* The axes along which the view moves, by falling stride. Returns how many. */
static uint32_t sort_axes(const lks_operand *view, uint32_t order[LKS_MAX_RANK])
{
    uint32_t count = 0;
    for (uint32_t axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] <= 1 || view->strides[axis] == 0)
            continue;
        uint32_t at = count++;
        for (; at > 0 && view->strides[order[at - 1]] < view->strides[axis]; at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
    return count;
}

lks_viewed lks_viewed_by(const lks_operand *view, const int64_t *period)
{
    uint32_t order[LKS_MAX_RANK];
    const uint32_t rank = sort_axes(view, order);
    lks_viewed viewed = {.whole.rank = rank, .core.rank = rank};
    if (lks_element_count(view->shape, view->rank) <= 0)
        return viewed;
    int64_t whole_stride = 1, core_stride = 1;
    for (uint32_t k = rank; k-- > 0;) {
        const uint32_t axis = order[k];
        const int64_t extent =
            k > 0 ? view->strides[order[k - 1]] / view->strides[axis] : view->shape[axis];
        if (view->strides[axis] != whole_stride || extent < view->shape[axis] ||
            period[axis] > view->shape[axis])
            return viewed;
        viewed.whole.extent[k] = extent;
        viewed.core.extent[k] = period[axis];
        viewed.core_strides[axis] = core_stride;
        whole_stride = k > 0 ? whole_stride * extent : 0;
        core_stride *= period[axis];
    }
    viewed.nested = true;
    return viewed;
}
