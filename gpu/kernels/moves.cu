/* Operations with at most one rounding an element, which are the same in both profiles. */
#include "grid.cuh"

namespace lks::gpu
{
namespace
{

/* NUM-21. `pattern` is the element repeated, and each thread writes 16 bytes. */
__global__ void fill_bytes(char *to, int64_t bytes, uint64_t pattern)
{
    const int64_t first = thread_index() * 16;
    if (first + 16 <= bytes && is_aligned(to)) {
        *reinterpret_cast<ulonglong2 *>(to + first) = {pattern, pattern};
        return;
    }
    for (int64_t i = first; i < least(first + 16, bytes); i++)
        to[i] = static_cast<char>(pattern >> (i % 8 * 8));
}

/* NUM-22, NUM-23 */
__device__ float combined(lks_op op, float a, float b)
{
    return op == LKS_OP_ADD ? a + b : a * b;
}

__global__ void combine_dense(lks_op op, Floats y, Floats a, Floats b, int64_t count)
{
    const int64_t first = thread_index() * pack_size;
    if (first >= count)
        return;
    Pack pack = a.load(first, count);
    if (op != LKS_OP_CONVERT) {
        const Pack other = b.load(first, count);
        for (int i = 0; i < pack_size; i++)
            pack[i] = combined(op, pack[i], other[i]);
    }
    y.store(first, count, pack);
}

struct Strided {
    int64_t shape[LKS_MAX_RANK], strides[LKS_MAX_RANK];

    /* Where the element with a row-major index lies. */
    __device__ int64_t operator()(int64_t index) const
    {
        int64_t offset = 0;
        for (int axis = LKS_MAX_RANK - 1; axis >= 0; axis--) {
            if (shape[axis] > 1) {
                offset += index % shape[axis] * strides[axis];
                index /= shape[axis];
            }
        }
        return offset;
    }
};

Strided strided(const lks_operand &operand)
{
    if (lks_operand_is_dense(&operand))
        return {{lks_operand_elements(&operand)}, {1}};
    Strided view{};
    for (uint32_t axis = 0; axis < operand.rank; axis++) {
        view.shape[axis] = operand.shape[axis];
        view.strides[axis] = operand.strides[axis];
    }
    return view;
}

__global__ void combine_strided(lks_op op, Floats y, Floats a, Strided a_view, Floats b,
                                Strided b_view, int64_t count)
{
    const int64_t i = thread_index();
    if (i >= count)
        return;
    const float value = a.get(a_view(i));
    y.set(i, op == LKS_OP_CONVERT ? value : combined(op, value, b.get(b_view(i))));
}

__global__ void copy_strided(char *to, const char *from, Strided view, int64_t size, int64_t count)
{
    const int64_t i = thread_index();
    if (i >= count)
        return;
    from += view(i) * size;
    for (int64_t byte = 0; byte < size; byte++)
        to[i * size + byte] = from[byte];
}

__global__ void read_units(float *to, const int64_t *from, Strided view, int64_t count)
{
    const int64_t i = thread_index();
    if (i < count)
        to[i] = lks_fixed_to_float(from[view(i)]);
}

/* NUM-24 */
template <class Word> __global__ void add_words(Word *to, const Word *from, int64_t count)
{
    const int64_t i = thread_index();
    if (i < count)
        to[i] += from[i];
}

/* NUM-25 */
__global__ void draw_normal(float *y, int64_t count, uint64_t key, uint64_t first, float scale)
{
    const int64_t i = thread_index();
    if (i < count)
        y[i] = lks_random_normal(key, first + static_cast<uint64_t>(i)) * scale;
}

/* NUM-26. A block for each position. */
__global__ void look_up(Floats y, const int32_t *ids, Floats weight, int64_t vocabulary,
                        int64_t width, Rows rows, int32_t *status)
{
    const int64_t position = blockIdx.x, id = ids[position];
    const bool live = rows.is_live(position), known = id >= 0 && id < vocabulary;
    if (live && !known && threadIdx.x == 0)
        *status = 1;
    for (int64_t i = threadIdx.x * pack_size; i < width; i += blockDim.x * pack_size)
        (y + position * width)
            .store(i, width, live && known ? (weight + id * width).load(i, width) : Pack{});
}

} // namespace

void copy_bytes(cudaStream_t stream, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "queue a copy");
}

void accumulate(cudaStream_t stream, lks_type type, char *to, char *from, int64_t count)
{
    if (type == LKS_F32)
        run_kernel<combine_dense>(stream, a_thread_a_pack(count), LKS_OP_ADD, Floats{to, false},
                                  Floats{to, false}, Floats{from, false}, count);
    else if (type == LKS_I32)
        run_kernel<add_words<uint32_t>>(stream, a_thread_each(count),
                                        reinterpret_cast<uint32_t *>(to),
                                        reinterpret_cast<uint32_t *>(from), count);
    else
        run_kernel<add_words<uint64_t>>(stream, a_thread_each(count),
                                        reinterpret_cast<uint64_t *>(to),
                                        reinterpret_cast<uint64_t *>(from), count);
}

void convert(const Call &call, Floats to, Floats from, int64_t count)
{
    call.run<combine_dense>(a_thread_a_pack(count), LKS_OP_CONVERT, to, from, from, count);
}

void clear(const Call &call, Floats to, int64_t count)
{
    const int64_t bytes = (to + count).data - to.data;
    call.run<fill_bytes>(a_thread_each(parts_of(bytes, 16)), to.data, bytes, uint64_t{0});
}

void fill(Call &call)
{
    const lks_type type = call.operands[0].type;
    const uint64_t size = lks_type_bytes(type);
    uint64_t pattern = type == LKS_F32    ? lks_float_bits(call.scalars.real[0])
                       : type == LKS_BF16 ? lks_bf16_from_float(call.scalars.real[0])
                                          : static_cast<uint64_t>(call.scalars.whole[0]);
    pattern &= UINT64_MAX >> (64 - 8 * size);
    for (uint64_t bits = 8 * size; bits < 64; bits *= 2)
        pattern |= pattern << bits;
    const int64_t bytes = call.count(0) * static_cast<int64_t>(size);
    call.run<fill_bytes>(a_thread_each(parts_of(bytes, 16)), call.addresses[0], bytes, pattern);
}

void combine(Call &call)
{
    const int last = call.op == LKS_OP_CONVERT ? 1 : 2;
    const lks_operand &a = call.operands[0], &b = call.operands[last - 1];
    const int64_t count = call.count(0), size = static_cast<int64_t>(lks_type_bytes(a.type));
    const bool dense = lks_operand_is_dense(&a) && lks_operand_is_dense(&b);
    const bool copies = call.op == LKS_OP_CONVERT && a.type == call.operands[1].type;
    if (call.measuring())
        return;
    if (copies && dense)
        copy_bytes(call.stream, call.addresses[1], call.addresses[0],
                   static_cast<size_t>(count * size));
    else if (copies)
        call.run<copy_strided>(a_thread_each(count), call.addresses[1], call.addresses[0],
                               strided(a), size, count);
    else if (a.type == LKS_I64)
        call.run<read_units>(a_thread_each(count), call.pointer<float>(1), call.pointer<int64_t>(0),
                             strided(a), count);
    else if (dense)
        call.run<combine_dense>(a_thread_a_pack(count), call.op, call.floats(last), call.floats(0),
                                call.floats(last - 1), count);
    else
        call.run<combine_strided>(a_thread_each(count), call.op, call.floats(last), call.floats(0),
                                  strided(a), call.floats(last - 1), strided(b), count);
}

void random_normal(Call &call)
{
    call.run<draw_normal>(a_thread_each(call.count(0)), call.pointer<float>(0), call.count(0),
                          static_cast<uint64_t>(call.scalars.whole[0]),
                          static_cast<uint64_t>(call.scalars.whole[1]), call.scalars.real[0]);
}

void embedding(Call &call)
{
    const int64_t width = call.width(1);
    call.run<look_up>({call.all_positions(), threads_for(parts_of(width, pack_size))},
                      call.floats(2), call.pointer<int32_t>(0), call.floats(1),
                      call.operands[1].shape[0], width, call.device_rows(),
                      call.pointer<int32_t>(3));
}

} // namespace lks::gpu
