/* PORT-1. A program of release 0.1.0 that changes a copy of an open port's table, and opens that.
 * The copy has that release's length, whatever today's tables have. */
#include <lockstep/runtime.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    lks_error error = {"the copy claims more bytes than it has"};
    lks_port *cpu = NULL, *renamed = NULL;
    bool ok = lks_port_open("cpu", NULL, &cpu, &error) == LKS_OK;
    if (ok) {
        lks_port_table copy = *lks_port_functions(cpu);
        copy.name = "mine";
        ok = copy.size == sizeof copy &&
             lks_port_open_table(&copy, NULL, &renamed, &error) == LKS_OK &&
             strcmp(lks_port_functions(renamed)->name, "mine") == 0;
    }
    if (!ok)
        (void)fprintf(stderr, "%s\n", error.message);
    lks_port_close(renamed);
    lks_port_close(cpu);
    return ok ? 0 : 1;
}
