#include "kernel_others.h"

#include "call_checks.h"
#include "kernel_periods.h"
#include "sizes.h"

#include <ctype.h>
#include <lockstep/launch_check.h>
#include <string.h>

static void start_from(const lks_launch *launch, lks_other_launch *other)
{
    other->launch = *launch;
    other->launch.operands =
        memcpy(other->operands, launch->operands, launch->operand_count * sizeof(lks_operand));
}

static void make_dense(lks_operand *operand)
{
    const lks_operand dense =
        lks_operand_dense(operand->type, operand->access, operand->shape, operand->rank);
    memcpy(operand->strides, dense.strides, sizeof dense.strides);
}

/* By `fewer` positions, lines or elements. */
static void shorten(lks_other_launch *other, int64_t fewer)
{
    const int64_t count =
        lks_max(other->operands[0].shape[other->operands[0].rank == 3] - fewer, 0);
    other->launch.lengths = NULL;
    for (uint32_t i = 0; i < other->launch.operand_count; i++) {
        const char *letters = lks_operation_of(other->launch.op)->operands[i].shape;
        lks_operand *operand = &other->operands[i];
        const bool has_rows = operand->rank == 3 && strchr("R1=", *letters) && letters[1] != 'E';
        const bool leads = *letters == 'T' || *letters == 'n';
        if (operand->type == LKS_NO_TYPE || !(has_rows || leads))
            continue;
        operand->shape[has_rows] = lks_min(operand->shape[has_rows], count);
        make_dense(operand);
    }
}

/* Reversed, they keep their total and their longest. Otherwise they are halved. */
static void change_lengths(lks_pool *pool, lks_launch *launch, bool reversed)
{
    const size_t rows = lks_length_count(launch);
    int64_t *lengths = rows ? LKS_NEW(pool, int64_t, rows) : NULL;
    for (size_t row = 0; lengths && row < rows; row++)
        lengths[row] = reversed ? launch->lengths[rows - 1 - row] : launch->lengths[row] / 2;
    launch->lengths = lengths;
}

void lks_halved_launch(const lks_issuer *self, lks_other_launch *other)
{
    start_from(&self->launched->launch, other);
    for (size_t i = 0; i < LKS_COUNT(other->launch.scalars.real); i++)
        other->launch.scalars.real[i] /= 2;
    change_lengths(&self->trial->pool, &other->launch, false);
}

/* ---- One thing changed (CNF-63) ---- */

static bool is_changed(const lks_issuer *self, const char *name)
{
    return name && self->changed && strcmp(name, self->changed) == 0;
}

static bool changes_a_scalar(const lks_issuer *self)
{
    const lks_operation *operation = lks_operation_of(self->launched->launch.op);
    bool changes = false;
    for (size_t i = 0; i < LKS_COUNT(operation->real); i++)
        changes |= is_changed(self, operation->real[i]);
    for (size_t i = 0; i < LKS_COUNT(operation->whole); i++)
        changes |= is_changed(self, operation->whole[i]);
    return changes;
}

static void place_option(lks_issuer *self, const lks_operand_form *form)
{
    const lks_launch *launch = &self->launched->launch;
    const uint32_t rank = (uint32_t)strlen(form->shape);
    int64_t shape[LKS_MAX_RANK] = {lks_operand_elements(launch->operands)};
    for (uint32_t axis = 0; *form->shape != 'n' && axis < rank; axis++)
        shape[axis] = form->shape[axis] == '1' ? 1 : lks_launch_extent(launch, form->shape[axis]);
    if (launch->op == LKS_OP_DISPATCH) /* no other operand has this axis */
        shape[2] = launch->scalars.whole[0];
    const lks_type type = form->types == LKS_IS_OPTIONAL_I32   ? LKS_I32
                          : form->types == LKS_IS_OPTIONAL_F32 ? LKS_F32
                                                               : self->trial->what->compute_type;
    /* Placed as written, so that it holds NaNs. */
    lks_operand option = lks_operand_dense(type, LKS_WRITE, shape, rank);
    option.name = form->name;
    self->option =
        lks_harness_place_contents(self->harness, option, (lks_contents){0}, LKS_MEMORY_DEVICE, 0);
}

/* These two say whether `changed` names such a thing. */
static bool change_operation(const lks_issuer *self, lks_other_launch *other)
{
    const lks_op op = lks_op_named(self->changed);
    /* AdamW has a scalar with the name of an operation. */
    if (!op || op == other->launch.op || changes_a_scalar(self))
        return false;
    other->launch.op = op;
    for (uint32_t i = 0; i < other->launch.operand_count; i++)
        other->operands[i].access = lks_operation_of(op)->operands[i].access;
    return true;
}

static bool halve_axes(const lks_issuer *self, lks_other_launch *other)
{
    bool halved = false;
    for (uint32_t i = 0; i < other->launch.operand_count; i++) {
        const char *letters = lks_operation_of(other->launch.op)->operands[i].shape;
        lks_operand *operand = &other->operands[i];
        for (uint32_t axis = 0; letters[axis] && operand->type != LKS_NO_TYPE; axis++) {
            if (!isupper((unsigned char)letters[axis]) || !strchr(self->changed, letters[axis]))
                continue;
            operand->shape[axis] /= 2;
            make_dense(operand);
            halved = true;
        }
    }
    return halved;
}

lks_status lks_prepare_others(lks_issuer *self, lks_error *error)
{
    const lks_launch *launch = &self->launched->launch;
    LKS_TRY(lks_launch_check(launch, UINT64_MAX, error));
    const lks_operation *operation = lks_operation_of(launch->op);
    bool known = !self->changed || is_changed(self, "extent") || is_changed(self, "addresses");
    known |= changes_a_scalar(self);
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand_form *form = &operation->operands[i];
        if (!lks_is_optional(form->types) || !is_changed(self, form->name))
            continue;
        known = true;
        if (launch->operands[i].type == LKS_NO_TYPE)
            place_option(self, form);
    }
    lks_other_launch other;
    start_from(launch, &other);
    if (!known && !halve_axes(self, &other) && !change_operation(self, &other))
        return lks_fail(error, LKS_BAD_INPUT,
                        "changed names no scalar or optional operand of %s, and is neither "
                        "extent, addresses, some of its axes nor another operation",
                        operation->name);
    return lks_launch_check(&other.launch, UINT64_MAX, error);
}

static void change_scalar(const lks_issuer *self, lks_launch *launch)
{
    const lks_operation *operation = lks_operation_of(launch->op);
    for (size_t i = 0; i < LKS_COUNT(operation->real); i++)
        launch->scalars.real[i] /= is_changed(self, operation->real[i]) ? 2 : 1;
    for (size_t i = 0; i < LKS_COUNT(operation->whole); i++) {
        int64_t *whole = &launch->scalars.whole[i];
        if (is_changed(self, operation->whole[i]))
            *whole = *whole ? *whole / 2 : 1;
    }
}

static void change_operand(const lks_issuer *self, uint32_t i, lks_operand *operand)
{
    const lks_operand_form *form = &lks_operation_of(self->launched->launch.op)->operands[i];
    const lks_operand *elsewhere = self->tensors[i].earlier;
    if (is_changed(self, form->name)) {
        *operand = self->option ? *self->option : (lks_operand){0};
        operand->access = form->access;
    } else if (is_changed(self, "addresses") && elsewhere && operand->access == LKS_READ) {
        operand->buffer = elsewhere->buffer;
        operand->offset = elsewhere->offset;
    }
}

static void change_one_thing(const lks_issuer *self, lks_other_launch *other)
{
    change_scalar(self, &other->launch);
    for (uint32_t i = 0; i < other->launch.operand_count; i++)
        change_operand(self, i, &other->operands[i]);
    if (is_changed(self, "extent"))
        shorten(other, 8);
    (void)(halve_axes(self, other) || change_operation(self, other));
}

/* Whatever a port keeps of these launches is stale for the one that counts. */
bool lks_earlier_launch(const lks_issuer *self, int64_t n, lks_other_launch *other)
{
    if (self->reuse == LKS_NO_REUSE)
        return false;
    start_from(&self->launched->launch, other);
    const bool reverses = !self->changed && lks_length_count(&other->launch) > 1;
    /* The case's own size leads the others, so that its plan is evicted before it returns. */
    const int64_t first = self->sizes > 0 ? self->sizes + 1 : 0;
    const int64_t after_first = first + self->first_times;
    if (n < first)
        shorten(other, n > 0 ? first - n : 0);
    else if (self->changed && n != after_first)
        change_one_thing(self, other);
    else if (n < after_first)
        lks_halved_launch(self, other);
    else if (n == after_first && reverses)
        change_lengths(&self->trial->pool, &other->launch, true);
    return n <= after_first + (reverses || self->changed);
}
