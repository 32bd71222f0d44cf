#include "tolerance.h"

#include "fail.h"

#include <lockstep/compare.h>
#include <lockstep/operand.h>
#include <math.h>

lks_status lks_launch_judge(const lks_finished_launch *finished, lks_error *error)
{
    const lks_launch *launch = finished->launch;
    for (uint32_t i = 0; i < launch->operand_count; i++) {
        const lks_operand *operand = &launch->operands[i];
        if (!finished->got[i] || !(operand->access & LKS_WRITE))
            continue;
        const int64_t count = lks_operand_elements(operand);
        double largest = 0;
        for (int64_t j = 0; j < count; j++) {
            const uint64_t bits = lks_element_bits(operand->type, finished->expected[i], j);
            largest = fmax(largest, fabs(lks_bits_value(operand->type, bits)));
        }
        lks_comparison comparison = {.type = operand->type,
                                     .allowed = lks_launch_allowance(launch, i, largest, 1)};
        lks_compare_more(&comparison, finished->got[i], finished->expected[i], count);
        LKS_TRY(
            lks_compare_verdict(&comparison, operand->name, operand->shape, operand->rank, error));
    }
    return LKS_OK;
}
