/* The shadow layer's checks of copies, transfers and collectives, on a port with planted faults. */
#include "cpu_port.h"
#include "fail.h"
#include "port_rig.h"
#include "shadow.h"

#include <lockstep/operand.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>

/* A tensor of RANKS parts is more than one load of a window. */
enum { RANKS = 3, PART = 23003, WHOLE = RANKS * PART, SPOILT_RANK = 1 };

/* ---- The faulty port. On one rank it spoils the tensor named "result" ---- */

static _Thread_local int32_t own_rank;
static const char *planted;

static bool suffers(const lks_operand *to, const char *fault)
{
    const char *name = strcmp(fault, "checksums") ? "result" : "the shadow layer's checksums";
    return own_rank == SPOILT_RANK && strcmp(planted, fault) == 0 && to->name &&
           strcmp(to->name, name) == 0;
}

static lks_status spoil(lks_device *device, lks_stream *stream, const lks_operand *to,
                        lks_error *error)
{
    if (!suffers(to, "last element") && !suffers(to, "a subnormal") && !suffers(to, "checksums"))
        return LKS_OK;
    const int64_t count = lks_operand_elements(to);
    const int64_t kept = suffers(to, "checksums") ? 0 : count - 1;
    const lks_operand spoilt = part_of(*to, kept, count - kept, LKS_WRITE);
    const lks_launch launch = {
        sizeof launch,       LKS_OP_FILL,
        LKS_EXACT,           .scalars.real = {suffers(to, "a subnormal") ? 0x1p-140F : 0},
        .operands = &spoilt, .operand_count = 1};
    return lks_cpu_port()->launch(device, stream, &launch, error);
}

static lks_status copy(lks_device *device, lks_stream *stream, const lks_operand *from,
                       const lks_operand *to, lks_error *error)
{
    const bool backwards = suffers(to, "backwards");
    LKS_TRY(
        lks_cpu_port()->copy(device, stream, backwards ? to : from, backwards ? from : to, error));
    return suffers(to, "last element") ? spoil(device, stream, to, error) : LKS_OK;
}

static lks_status transfer(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                           const lks_transfer *transfers, uint32_t count, lks_error *error)
{
    lks_transfer given[8];
    for (uint32_t i = 0; i < count && i < 8; i++) {
        given[i] = transfers[i];
        if (own_rank == SPOILT_RANK && strcmp(planted, "other peer") == 0 &&
            given[i].operand.access == LKS_WRITE)
            given[i].peer = 2 - given[i].peer;
    }
    LKS_TRY(lks_cpu_port()->transfer(device, stream, communicator, given, count, error));
    for (uint32_t i = 0; i < count; i++)
        LKS_TRY(spoil(device, stream, &transfers[i].operand, error));
    return LKS_OK;
}

static lks_status collective(lks_device *device, lks_stream *stream, lks_communicator *communicator,
                             lks_collective kind, const lks_operand *from, const lks_operand *to,
                             lks_error *error)
{
    LKS_TRY(lks_cpu_port()->collective(device, stream, communicator, kind, from, to, error));
    return spoil(device, stream, to, error);
}

/* ---- The work ---- */

enum { COPY = -1, TRANSFER = 0 };

static const struct message {
    int kind; /* one of the above, or a lks_collective */
    lks_type type;
    float scale;
    const char *fault, *finding;
} messages[] = {
    {COPY, LKS_F32, 1, "", NULL},
    {COPY, LKS_I32, 1, "last element",
     "copy is wrong on stream compute, in span: byte 276032 of "
     "276036 is 0x00 in result, but was 0x"},
    {COPY, LKS_F32, 1, "backwards", "copy is wrong"},
    {TRANSFER, LKS_U8, 1, "", NULL},
    {TRANSFER, LKS_BF16, 1, "last element", "result, bf16[23003], is not what rank 0 sent"},
    {TRANSFER, LKS_F32, 1, "other peer", "transfer is wrong on stream compute, in span: result"},
    {LKS_ALL_GATHER, LKS_BF16, 1, "", NULL},
    {LKS_ALL_GATHER, LKS_F32, 1, "last element", "f32[69009], is not what the members gave"},
    {LKS_ALL_GATHER, LKS_F32, 1, "checksums", "an all-gather of its checksums went wrong"},
    {LKS_REDUCE_SCATTER, LKS_F32, 1e-8F, "", NULL},
    {LKS_REDUCE_SCATTER, LKS_I64, 1, "", NULL},
    {LKS_REDUCE_SCATTER, LKS_F32, 1e-8F, "last element", "reduce_scatter is wrong"},
    {LKS_REDUCE_SCATTER, LKS_I64, 1, "last element", "or another member's part is not the sum"},
    {LKS_ALL_REDUCE, LKS_I32, 1, "", NULL},
    {LKS_ALL_REDUCE, LKS_F32, 3e38F, "", NULL},
    {LKS_ALL_REDUCE, LKS_F32, INFINITY, "", NULL},
    {LKS_ALL_REDUCE, LKS_I32, 1, "last element", "all_reduce is wrong"},
    {LKS_ALL_REDUCE, LKS_F32, 0, "a subnormal", "has other bits on another member"}};

static lks_operand random_tensor(rig *on, const struct message *what, const char *name)
{
    const lks_operand tensor = new_tensor(on, LKS_MEMORY_DEVICE, what->type, WHOLE, name);
    uint32_t *words = calloc(2 * (size_t)WHOLE, sizeof *words);
    uint32_t random = (uint32_t)(own_rank * 256 + name[0]);
    for (size_t i = 0; i < 2 * (size_t)WHOLE; i++) {
        words[i] = random = random * 1664525U + 1013904223U;
        const float value = what->scale * ((float)(int32_t)random * 0x1p-31F);
        if (what->type == LKS_F32)
            memcpy(&words[i], &value, sizeof value);
    }
    write_tensor(on, tensor, words);
    free(words);
    return tensor;
}

/* Rank 1 trades with both others in one group, and they with it in two. */
static lks_status trade(rig *on, lks_communicator *all, lks_operand from, lks_operand to)
{
    lks_error error;
    const lks_operand sent = part_of(from, 0, PART, LKS_READ);
    if (own_rank == 1) {
        const lks_transfer four[] = {{0, sent},
                                     {0, part_of(to, 0, PART, LKS_WRITE)},
                                     {2, sent},
                                     {2, part_of(to, PART, PART, LKS_WRITE)}};
        return ON(on, transfer, on->compute, all, four, 4);
    }
    LKS_TRY(ON(on, transfer, on->compute, all, &((lks_transfer){1, sent}), 1));
    return ON(on, transfer, on->compute, all, &((lks_transfer){1, part_of(to, 0, PART, LKS_WRITE)}),
              1);
}

static sem_t gates[RANKS];
static pthread_barrier_t all_issued;

static void communicate(rig *on)
{
    lks_error error;
    const struct message *what = on->context;
    own_rank = on->host->rank;
    lks_communicator *all = join_all(on);
    lks_operand from = random_tensor(on, what, "given"), to = random_tensor(on, what, "to");
    to.name = "result";
    from = part_of(from, 0, what->kind == LKS_ALL_GATHER ? PART : WHOLE, LKS_READ);
    to = part_of(to, 0, what->kind == LKS_REDUCE_SCATTER ? PART : WHOLE, LKS_WRITE);
    hold_stream(on, on->compute, &gates[own_rank]); /* the layer must not wait for it */
    ASSERT_OK(ON(on, annotate, on->compute, "span"));
    if (what->kind == COPY)
        ASSERT_OK(ON(on, copy, on->compute, &from, &to));
    else if (what->kind == TRANSFER)
        ASSERT_OK(trade(on, all, from, to));
    else
        ASSERT_OK(ON(on, collective, on->compute, all, (lks_collective)what->kind, &from, &to));
    /* No rank may fail while another still issues work. */
    (void)pthread_barrier_wait(&all_issued);
    sem_post(&gates[own_rank]);
    (void)finish(on, on->compute, &error);
}

/* Gives the layer's finding, or "". */
static lks_error run_shadowed(int32_t ranks, void (*body)(rig *), const void *context,
                              lks_status wanted)
{
    lks_error error, finding = {""};
    lks_port_table table = *lks_cpu_port();
    table.copy = copy;
    table.transfer = transfer;
    table.collective = collective;
    lks_port *port = NULL, *shadow = NULL;
    ASSERT_OK(lks_port_open_table(&table, NULL, &port, &error));
    ASSERT_OK(lks_layer_shadow(port, port, &shadow, &error));
    ck_assert_int_eq(run_rigs(shadow, ranks, body, (void *)context, &error), wanted);
    int32_t rank = -1;
    ck_assert_int_eq(lks_shadow_finding(shadow, &rank, &finding), wanted == LKS_REJECTED);
    ck_assert(rank < ranks && (rank >= 0) == (wanted == LKS_REJECTED));
    lks_port_close(shadow);
    lks_port_close(port);
    return finding;
}

/* PORT-30, PORT-49, PORT-50, PORT-51 */
START_TEST(a_wrong_copy_or_message_is_found)
{
    const struct message *what = &messages[_i];
    planted = what->fault;
    pthread_barrier_init(&all_issued, NULL, RANKS);
    const lks_error found =
        run_shadowed(RANKS, communicate, what, what->finding ? LKS_REJECTED : LKS_OK);
    ck_assert_msg(strstr(found.message, what->finding ? what->finding : ""), "%s", found.message);
    pthread_barrier_destroy(&all_issued);
}
END_TEST

static void misuse(rig *on)
{
    lks_error error;
    lks_communicator *all = join_all(on);
    const lks_operand x = new_tensor(on, LKS_MEMORY_DEVICE, LKS_F32, 8, "x");
    const lks_operand two = part_of(x, 0, 2, LKS_READ), three = part_of(x, 4, 3, LKS_WRITE);
    lks_operand strided = two;
    strided.strides[0] = 2;
    ASSERT_FAILS(ON(on, copy, on->compute, &two, &three), LKS_BAD_INPUT, "bytes");
    ASSERT_FAILS(ON(on, copy, on->compute, &strided, &two), LKS_BAD_INPUT, "dense");
    ASSERT_FAILS(ON(on, collective, on->compute, all, LKS_ALL_REDUCE, &strided, &strided),
                 LKS_BAD_INPUT, "dense");
    ASSERT_FAILS(ON(on, transfer, on->compute, all, &((lks_transfer){1, two}), 1), LKS_BAD_INPUT,
                 "1");
    ASSERT_OK(ON(on, transfer, on->compute, all, NULL, 0));
    enum { TOO_MANY = 1025 };
    lks_transfer *many = calloc(TOO_MANY, sizeof *many);
    ASSERT_FAILS(ON(on, transfer, on->compute, all, many, TOO_MANY), LKS_UNSUPPORTED,
                 "at most 1024 transfers");
    free(many);
    ASSERT_OK(finish(on, on->compute, &error));
}

/* PORT-30 */
START_TEST(the_port_refuses_what_is_malformed)
{
    planted = "";
    (void)run_shadowed(1, misuse, NULL, LKS_OK);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, a_wrong_copy_or_message_is_found, 0,
                        sizeof messages / sizeof *messages);
    tcase_add_test(tests, the_port_refuses_what_is_malformed);
}
