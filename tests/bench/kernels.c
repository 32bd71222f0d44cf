/* Times each operation of a port, in fast bf16 and in exact float32, against the least time that
 * its bytes or its arithmetic need. `ceilings` measures the three rates. */
#include <lockstep/runtime.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TRY(call)                                                                                  \
    do {                                                                                           \
        const lks_status tried = (call);                                                           \
        if (tried != LKS_OK)                                                                       \
            return tried;                                                                          \
    } while (0)
#define CALL(function, ...) TRY(on->port->function(on->device, __VA_ARGS__, on->error))

/* Rows, positions, the model's width, the MLP's, the vocabulary, the keys' width, a head's width,
 * twice the heads, one, a total's words, and the elements of a weight. */
static const char axes[] = "RTWFVKDS1LN";
static const int64_t large[] = {8,   2048, 2048, 5632,           32768,       512,
                                128, 32,   1,    LKS_WIDE_WORDS, 2048 * 32768};
static const int64_t small[] = {1, 64, 128, 96, 256, 64, 64, 4, 1, LKS_WIDE_WORDS, 4096};

/* An operand is its access, its contents and its axes, or "-" if it is absent.
 *   access    r, w, + (accumulates), or ~ (accumulates or reads just one row for each position)
 *   contents  x (normal, of the compute type), f (normal float32), p (positive float32), i (ids),
 *             g (gradient or total), s (status) */
typedef struct kernel {
    const char *name;
    lks_op op;
    const char *operands;
    const char *products; /* the axes that count its multiplications, if those can bound it */
    double passes;        /* and a factor: 2 for a matrix product */
} kernel;

static const kernel kernels[] = {
    {"fill", LKS_OP_FILL, "wfN", NULL, 0},
    {"convert", LKS_OP_CONVERT, "rfN wxN", NULL, 0},
    {"add", LKS_OP_ADD, "rxRTW rxRTW wxRTW", NULL, 0},
    {"multiply", LKS_OP_MULTIPLY, "rxRTW rxRTW wxRTW", NULL, 0},
    {"accumulate", LKS_OP_ACCUMULATE, "rgN +gN", NULL, 0},
    {"random_normal", LKS_OP_RANDOM_NORMAL, "wfN", NULL, 0},
    {"embedding", LKS_OP_EMBEDDING, "riRT1 ~xVW wxRTW +s1", NULL, 0},
    {"embedding_grad_weight", LKS_OP_EMBEDDING_GRAD_WEIGHT, "rxRTW riRT1 ~gVW +s1", NULL, 0},
    {"linear", LKS_OP_LINEAR, "rxRTW rxFW - wxRTF", "RTWF", 2},
    {"linear_grad_input", LKS_OP_LINEAR_GRAD_INPUT, "rxRTF rxFW wxRTW", "RTWF", 2},
    {"linear_grad_weight", LKS_OP_LINEAR_GRAD_WEIGHT, "rxRTF rxRTW +gFW +s1", "RTWF", 2},
    {"linear_grad_bias", LKS_OP_LINEAR_GRAD_BIAS, "rxRTF +gF +s1", NULL, 0},
    {"rmsnorm", LKS_OP_RMSNORM, "rxRTW rxW wxRTW wpRT1", NULL, 0},
    {"rmsnorm_grad_input", LKS_OP_RMSNORM_GRAD_INPUT, "rxRTW rxRTW rpRT1 rxW wxRTW", NULL, 0},
    {"rmsnorm_grad_weight", LKS_OP_RMSNORM_GRAD_WEIGHT, "rxRTW rxRTW rpRT1 +gW +s1", NULL, 0},
    {"rotary", LKS_OP_ROTARY, "rxRTW rfTD wxRTW", NULL, 0},
    /* Two products forward and five backward, on the causal half of the scores. */
    {"attention", LKS_OP_ATTENTION, "rxRTW rxRTK rxRTK wxRTW wpRTS", "RTTW", 2},
    {"attention_grad", LKS_OP_ATTENTION_GRAD,
     "rxRTW rxRTW rxRTK rxRTK rxRTW rpRTS wxRTW wxRTK wxRTK", "RTTW", 5},
    {"swiglu", LKS_OP_SWIGLU, "rxRTF rxRTF wxRTF", NULL, 0},
    {"swiglu_grad", LKS_OP_SWIGLU_GRAD, "rxRTF rxRTF rxRTF wxRTF wxRTF", NULL, 0},
    {"cross_entropy", LKS_OP_CROSS_ENTROPY, "rxRTV riRT1 wfRT1 wxRTV +s1", NULL, 0},
    {"sum", LKS_OP_SUM, "rfRT1 +gL", NULL, 0},
    {"sum_squares", LKS_OP_SUM_SQUARES, "rgN +gL", NULL, 0},
    {"adamw", LKS_OP_ADAMW, "rgN +fN +fN +pN", NULL, 0},
};

typedef struct bench {
    const lks_port_table *port;
    lks_port_state *state;
    const int64_t *extents;
    double least_seconds, bytes_per_s, operations_per_s[2]; /* the last by lks_profile */
    lks_profile profile;
    lks_device *device;
    lks_stream *stream;
    lks_event *event;
    lks_buffer *buffers[3 * LKS_MAX_OPERANDS];
    size_t buffer_count;
    lks_error *error;
} bench;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int64_t extent(const bench *on, char axis)
{
    if (axis == 'L' && on->profile == LKS_FAST)
        return 1;
    return on->extents[strchr(axes, axis) - axes];
}

static int64_t volume(const bench *on, const char *names)
{
    int64_t count = 1;
    for (; *names && *names != ' '; names++)
        count *= extent(on, *names);
    return count;
}

static lks_status finish(const bench *on)
{
    CALL(event_record, on->stream, on->event);
    return on->port->event_wait(on->device, on->event, 600 * 1000, on->error);
}

static lks_status new_vector(bench *on, lks_memory memory, lks_type type, int64_t count,
                             lks_operand *vector)
{
    *vector = (lks_operand){
        .type = type, .access = LKS_WRITE, .rank = 1, .shape = {count}, .strides = {1}};
    TRY(finish(on));
    CALL(allocate, memory, (uint64_t)count * lks_type_bytes(type), &vector->buffer);
    on->buffers[on->buffer_count++] = vector->buffer;
    return LKS_OK;
}

static lks_status prepare(bench *on, lks_launch *launch)
{
    uint64_t bytes = 0;
    launch->size = sizeof *launch;
    launch->profile = on->profile;
    TRY(on->port->scratch_bytes(on->state, launch, &bytes, on->error));
    return bytes == 0 ? LKS_OK
                      : new_vector(on, LKS_MEMORY_DEVICE, LKS_U8, (int64_t)bytes, &launch->scratch);
}

static lks_status apply(bench *on, lks_op op, lks_scalars scalars, const lks_operand *operands,
                        uint32_t count)
{
    lks_launch launch = {
        .op = op, .scalars = scalars, .operands = operands, .operand_count = count};
    TRY(prepare(on, &launch));
    CALL(launch, on->stream, &launch);
    return LKS_OK;
}

/* The context is the count, then the vocabulary. */
static lks_status write_ids(void *context, void *const *data, lks_error *error)
{
    (void)error;
    const int64_t *sizes = context;
    for (int64_t i = 0; i < sizes[0]; i++)
        ((int32_t *)data[0])[i] = (int32_t)(i * 7919 % sizes[1]);
    return LKS_OK;
}

static lks_status fill_contents(bench *on, char contents, lks_operand vector)
{
    const int64_t count = vector.shape[0];
    lks_operand pair[2] = {vector, vector};
    if (contents == 'i') {
        int64_t sizes[] = {count, extent(on, 'V')};
        TRY(new_vector(on, LKS_MEMORY_LOCKED, LKS_I32, count, &pair[0]));
        CALL(host_call, on->stream, write_ids, sizes, pair, 1);
        TRY(finish(on));
        CALL(copy, on->stream, &pair[0], &vector);
        return LKS_OK;
    }
    if (contents != 'x' && contents != 'f') {
        const lks_scalars value = {{contents == 'p' ? 1 : 1e-3F}, {contents == 'g' ? 1 << 30 : 0}};
        return apply(on, LKS_OP_FILL, value, pair, 1);
    }
    if (vector.type != LKS_F32)
        TRY(new_vector(on, LKS_MEMORY_DEVICE, LKS_F32, count, &pair[0]));
    TRY(apply(on, LKS_OP_RANDOM_NORMAL, (lks_scalars){{0.25F}, {(int64_t)on->buffer_count}}, pair,
              1));
    pair[0].access = LKS_READ;
    return vector.type == LKS_F32 ? LKS_OK : apply(on, LKS_OP_CONVERT, (lks_scalars){0}, pair, 2);
}

/* Adds the bytes that one launch must move for it to `traffic`. */
static lks_status make_operand(bench *on, const char *word, lks_operand *operand, double *traffic)
{
    const bool exact = on->profile == LKS_EXACT;
    const char access = word[0], contents = word[1], *names = word + 2;
    const lks_type type = contents == 'i' || contents == 's' ? LKS_I32
                          : contents == 'g' && exact         ? LKS_I64
                          : contents == 'x' && !exact        ? LKS_BF16
                                                             : LKS_F32;
    TRY(new_vector(on, LKS_MEMORY_DEVICE, type, volume(on, names), operand));
    TRY(fill_contents(on, contents, *operand));
    operand->access = access == 'w'                                         ? LKS_WRITE
                      : access == '+' || (access == '~' && contents == 'g') ? LKS_ACCUMULATE
                                                                            : LKS_READ;
    operand->rank = (uint32_t)strcspn(names, " ");
    for (uint32_t axis = 0; axis < operand->rank; axis++) {
        operand->shape[axis] = extent(on, names[axis]);
        operand->strides[axis] = volume(on, names + axis + 1);
    }
    *traffic += (double)volume(on, access == '~' ? "RTW" : names) * (double)lks_type_bytes(type) *
                (operand->access == LKS_ACCUMULATE ? 2 : 1);
    return LKS_OK;
}

static lks_scalars scalars_of(const bench *on, lks_op op)
{
    const int64_t head = extent(on, 'D');
    switch (op) {
    case LKS_OP_ADAMW:
        return (lks_scalars){{1, 1, 0.1F, 0.999F, 1e-3F, 1e-4F, 1, 1e-8F}, {0}};
    case LKS_OP_ATTENTION:
    case LKS_OP_ATTENTION_GRAD:
        return (lks_scalars){{1 / sqrtf((float)head)}, {head}};
    case LKS_OP_EMBEDDING_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_WEIGHT:
    case LKS_OP_LINEAR_GRAD_BIAS:
    case LKS_OP_RMSNORM_GRAD_WEIGHT:
        return (lks_scalars){{0}, {INT64_C(1) << 60, -1}};
    default:
        return (lks_scalars){{1e-5F}, {0}};
    }
}

/* One launch warms up. Then their number doubles until they take long enough. */
static lks_status time_launch(const bench *on, const lks_launch *launch, double *seconds)
{
    CALL(launch, on->stream, launch);
    TRY(finish(on));
    for (int count = 1;; count *= 2) {
        const double start = now();
        for (int i = 0; i < count; i++)
            CALL(launch, on->stream, launch);
        TRY(finish(on));
        *seconds = (now() - start) / count;
        if (*seconds * count >= on->least_seconds)
            return LKS_OK;
    }
}

static lks_status measure(bench *on, const kernel *which)
{
    lks_operand operands[LKS_MAX_OPERANDS] = {0};
    lks_launch launch = {
        .op = which->op, .scalars = scalars_of(on, which->op), .operands = operands};
    double traffic = 0, seconds = 0;
    for (const char *word = which->operands; *word; word += strspn(word, " ")) {
        if (*word != '-')
            TRY(make_operand(on, word, &operands[launch.operand_count], &traffic));
        launch.operand_count++;
        word += strcspn(word, " ");
    }
    TRY(prepare(on, &launch));
    TRY(time_launch(on, &launch, &seconds));
    while (on->buffer_count > 0)
        on->port->release(on->device, on->buffers[--on->buffer_count]);

    const double operations =
        which->products ? which->passes * (double)volume(on, which->products) : 0;
    const double moving = traffic / on->bytes_per_s;
    const double computing = operations / on->operations_per_s[on->profile];
    printf("| %-21s | %-9s | %10.3f | %9.1f %-7s | %9.0f%% |\n", which->name,
           on->profile == LKS_FAST ? "fast bf16" : "exact f32", 1e3 * seconds,
           (computing > moving ? operations : traffic) / seconds / 1e9,
           computing > moving ? "GFLOP/s" : "GB/s", 100 * fmax(moving, computing) / seconds);
    return fflush(stdout) == 0 ? LKS_OK : LKS_IO_ERROR;
}

static lks_status measure_all(bench *on)
{
    CALL(stream_open, "compute", &on->stream);
    CALL(event_open, &on->event);
    puts("| operation             | numerics  |         ms |              rate | of ceiling |\n"
         "|---|---|---|---|---|");
    const lks_profile profiles[] = {LKS_FAST, LKS_EXACT};
    for (size_t p = 0; p < 2; p++) {
        on->profile = profiles[p];
        for (size_t k = 0; k < sizeof kernels / sizeof *kernels; k++)
            TRY(measure(on, &kernels[k]));
    }
    return LKS_OK;
}

static lks_status run_rank(const lks_host *host, void *context, lks_error *error)
{
    bench *on = context;
    on->error = error;
    TRY(on->port->device_open(on->state, host, &on->device, error));
    const lks_status status = measure_all(on);
    on->port->device_close(on->device);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 6 || (strcmp(argv[2], "large") != 0 && strcmp(argv[2], "small") != 0)) {
        (void)fputs("usage: kernels PORT large|small BYTES/S BF16-FLOP/S F64-FLOP/S\n", stderr);
        return 2;
    }
    const bool is_large = strcmp(argv[2], "large") == 0;
    bench on = {.extents = is_large ? large : small,
                .least_seconds = is_large ? 0.2 : 0,
                .bytes_per_s = strtod(argv[3], NULL),
                .operations_per_s = {
                    [LKS_FAST] = strtod(argv[4], NULL), [LKS_EXACT] = strtod(argv[5], NULL)}};
    lks_error error = {"cannot write the table"};
    lks_port *port = NULL;
    lks_status status = lks_port_open(argv[1], NULL, &port, &error);
    if (status == LKS_OK) {
        on.port = lks_port_functions(port);
        on.state = lks_port_instance(port);
        status = lks_run_threads(1, run_rank, &on, &error);
        lks_port_close(port);
    }
    if (status != LKS_OK)
        (void)fprintf(stderr, "kernels: %s\n", error.message);
    return status == LKS_OK ? 0 : 2;
}
