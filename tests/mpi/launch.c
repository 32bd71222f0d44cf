#include "launch.h"

#include <stdio.h>
#include <stdlib.h>

void prepare_launches(void)
{
    const char *const settings[][2] = {
        {"OMPI_ALLOW_RUN_AS_ROOT", "1"},
        {"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"},
        {"OMPI_MCA_rmaps_base_oversubscribe", "1"},
        {"PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"},
        {"OMPI_MCA_hwloc_base_binding_policy", "none"},
        /* It need not look for a batch system, ssh, displays, GPUs or network cards. */
        {"OMPI_MCA_ras", "^slurm,gridengine"},
        {"OMPI_MCA_plm", "isolated"},
        {"HWLOC_COMPONENTS", "-gl,-opencl,-pci,-linuxio"},
        {"OMPI_MCA_pml", "ob1"},
        {"OMPI_MCA_btl", "self,vader"},
        {"OMPI_MCA_btl_tcp_if_include", "lo"},
        {"OMPI_MCA_oob_tcp_if_include", "lo"},
        /* A container may forbid reading a peer's memory. */
        {"OMPI_MCA_btl_vader_single_copy_mechanism", "none"},
        /* It would sleep for two seconds after each failure. */
        {"OMPI_MCA_odls_base_sigkill_timeout", "0"},
        /* Launches that share a session folder race to make and remove it. */
        {"TMPDIR", scratch_path("")},
        /* Open MPI leaks from modules that it has unloaded, which no suppression can name. */
        {"LSAN_OPTIONS", "detect_leaks=0"}};
    prepare_runs();
    for (size_t i = 0; i < sizeof settings / sizeof *settings; i++)
        ck_assert_int_eq(setenv(settings[i][0], settings[i][1], 1), 0);
    /* Open MPI's TCP module takes two of its own locks in both orders. */
    char options[1024];
    const char *given = getenv("TSAN_OPTIONS");
    (void)snprintf(options, sizeof options, "%s:suppressions='%s'", given ? given : "",
                   scratch_text("suppressions", "deadlock:mca_btl_tcp\n"));
    ck_assert_int_eq(setenv("TSAN_OPTIONS", options, 1), 0);
}

bool brief_run(void)
{
#ifdef SANITIZED
    return !long_run();
#else
    return false;
#endif
}

void use_tcp(void)
{
    ck_assert_int_eq(setenv("OMPI_MCA_btl", "self,tcp", 1), 0);
}

void assert_one_complaint(outcome result, int status, const char *text)
{
    const char *complaint = strstr(result.err, "lockstep: ");
    ck_assert_msg(result.status == status && complaint && strstr(complaint, text) &&
                      !strstr(complaint + 1, "lockstep: "),
                  "wanted status %d and one complaint with \"%s\", got %d: %.1500s", status, text,
                  result.status, result.err);
}
