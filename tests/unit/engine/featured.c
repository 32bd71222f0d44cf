#include "featured.h"

static counted_outcome with_features(trial plan, uint64_t features, outcome (*act)(const trial *))
{
    lks_error error;
    lks_port *cpu = NULL;
    const lks_port_options options = {.size = sizeof options,
                                      .settings = &plan.port_setting,
                                      .setting_count = plan.port_setting != NULL};
    ASSERT_OK(lks_port_open("cpu", &options, &cpu, &error));
    lks_port *counted = wrap_port_with_features(cpu, features);
    plan.port = counted;
    counted_outcome got = {.result = act(&plan)};
    got.counts = *wrapped_counts(counted, 0);
    lks_port_close(counted);
    lks_port_close(cpu);
    return got;
}

counted_outcome run_with_features(trial plan, uint64_t features)
{
    return with_features(plan, features, must_run);
}

outcome plan_with_features(trial plan, uint64_t features)
{
    return with_features(plan, features, must_plan).result;
}
