/* Judging the fast runs of a mixture, whose routers may tip a near tie. */
#include "changed_port.h"
#include "cpu_device.h"
#include "cpu_port.h"

#include <lockstep/operand.h>
#include <lockstep/scalar.h>
#include <stdio.h>

enum { ROUTINGS = 64 };

/* The router takes its second best expert where that is behind by so much of the largest logit. */
static float least_gap, most_gap;
static int tipped;

static lks_operand routed[ROUTINGS];
static size_t routings;

static float logit(const lks_operand *logits, int64_t i)
{
    const void *data = lks_cpu_address(logits);
    return logits->type == LKS_BF16 ? lks_bf16_to_float(((const uint16_t *)data)[i])
                                    : ((const float *)data)[i];
}

static lks_status take_second_best(void *context, void *const *unused, lks_error *error)
{
    (void)unused, (void)error;
    const lks_operand *logits = context;
    const int64_t count = lks_operand_elements(logits);
    const size_t size = lks_type_bytes(logits->type);
    float largest = 0;
    for (int64_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(logit(logits, i)));
    for (int64_t i = 0; i < count; i += 2) {
        const float gap = fabsf(logit(logits, i) - logit(logits, i + 1)) / largest;
        if (gap < least_gap || gap > most_gap)
            continue;
        unsigned char *pair = lks_cpu_address(logits) + (size_t)i * size, first[sizeof(float)];
        memcpy(first, pair, size);
        memcpy(pair, pair + size, size);
        memcpy(pair + size, first, size);
        tipped++;
    }
    return LKS_OK;
}

static lks_status launch(lks_device *device, lks_stream *stream, const lks_launch *given,
                         lks_error *error)
{
    if (given->op == LKS_OP_ROUTE) {
        lks_operand *logits = &routed[routings++ % ROUTINGS];
        *logits = given->operands[0];
        LKS_TRY(
            lks_cpu_port()->host_call(device, stream, take_second_best, logits, NULL, 0, error));
    }
    return lks_cpu_port()->launch(device, stream, given, error);
}

static uint64_t with_tf32(const lks_port_state *state)
{
    return lks_cpu_port()->features(state) | LKS_FEATURE_TF32;
}

/* NUM-107, CNF-76. One of two experts is chosen, so each position that tips changes much. The
 * port stands for the rounding of many launches in one, so the case tests the engine (CNF-69). */
START_TEST(a_near_tie_may_tip_and_no_other_choice)
{
    static const char *const runs[] = {"'dtype':'bf16'", "'dtype':'f32'"};
    const bool near = _i % 2;
    char line[1024];
    (void)snprintf(
        line, sizeof line,
        "{'name':'a','kind':'training','profiles':['fast'],'since':'1.1','seed':5,'steps':2,"
        "'tests':'engine','rows':2,'positions':12,%s,'optimizer':{'lr':0.01,'beta1':0.9,'beta2':0."
        "95,'eps':0.001},'"
        "config':{"
        "'model_type':'mixtral','vocab_size':21,'hidden_size':12,'intermediate_size':14,"
        "'num_hidden_layers':2,'num_attention_heads':2,'num_key_value_heads':1,"
        "'num_local_experts':2,'num_experts_per_tok':1,'initializer_range':0.3}}",
        runs[_i / 2]);
    lks_port_table table = *lks_cpu_port();
    table.launch = launch;
    table.features = with_tf32;
    least_gap = near ? 0 : 0.08F;
    most_gap = near ? 0.03F : 0.16F;
    lks_report *report = must_report(options_with(&table, line));
    ck_assert_int_ge(tipped, 2);
    if (near)
        ck_assert_msg(report->results[0].verdict == LKS_PASSED, "%s", report->results[0].message);
    else
        assert_first(report, LKS_WRONG, "a", "near ties do not explain it");
    lks_report_free(report);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_near_tie_may_tip_and_no_other_choice, 0, 4);
}
