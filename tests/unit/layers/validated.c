#include "validated.h"

#include "cpu_port.h"

lks_status run_validated(const lks_port_table *table, int32_t ranks, void (*body)(rig *),
                         void *context, lks_error *error)
{
    lks_port *inner = NULL;
    lks_port *validate = NULL;
    ck_assert_int_eq(lks_port_open_table(table ? table : lks_cpu_port(), NULL, &inner, error),
                     LKS_OK);
    ck_assert_int_eq(lks_layer_validate(inner, &validate, error), LKS_OK);
    const lks_status status = run_rigs(validate, ranks, body, context, error);
    lks_port_close(validate);
    lks_port_close(inner);
    return status;
}
