/* What the files of kernel defects share. Operands are numbered as operations.h lists them. */
#ifndef LKS_TEST_KERNEL_DEFECTS_H
#define LKS_TEST_KERNEL_DEFECTS_H

#include "defects.h"

#include <lockstep/operand.h>
#include <lockstep/scalar.h>
#include <string.h>

#define SHAPE(operand, axis) (c->operands[operand].shape[axis])
#define REAL(index) (c->launch.scalars.real[index])
#define WHOLE(index) (c->launch.scalars.whole[index])

/* clang-format off */
#define NAMED(kernel, op, section, says, shows) \
    {#kernel, "numerics/" section, says, shows, LKS_OP_##op, kernel}
/* One that only a case of real size or values finds. `cases` is the pattern of some that do. */
#define FOUND_BY(kernel, op, section, cases, says, shows) \
    {#kernel, "numerics/" section, says, shows, LKS_OP_##op, kernel, \
     .filter = "numerics/" section "/real-" cases}
#define AT_REAL(kernel, op, section, cases, says) FOUND_BY(kernel, op, section, cases, says, BOTH)
#define IN_FAST(kernel, op, section, cases, says) FOUND_BY(kernel, op, section, cases, says, FAST)
/* clang-format on */

#endif
