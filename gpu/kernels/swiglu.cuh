/* SwiGLU and its gradient, packed or not, in either profile's arithmetic. Tensors that are not
 * packed count as one long row. */
#pragma once

#include "grid.cuh"

namespace lks::gpu
{

template <class Arithmetic> __device__ float sigmoid(float x)
{
    return 1.0F / (1.0F + Arithmetic::exp(-x));
}

/* NUM-38 */
template <class Arithmetic>
__global__ void apply_swiglu(Columns y, Columns gate, Columns up, RowPacks packs)
{
    const int64_t row = packs.row(), first = packs.first(), width = packs.width;
    if (first >= width)
        return;
    Pack g = gate.row(row).load(first, width);
    const Pack u = up.row(row).load(first, width);
#pragma unroll
    for (int i = 0; i < pack_size; i++)
        g[i] = (g[i] * sigmoid<Arithmetic>(g[i])) * u[i];
    y.row(row).store(first, width, g);
}

/* NUM-39 */
template <class Arithmetic>
__global__ void apply_swiglu_grad(Columns dgate, Columns dup, Columns dy, Columns gate, Columns up,
                                  RowPacks packs)
{
    const int64_t row = packs.row(), first = packs.first(), width = packs.width;
    if (first >= width)
        return;
    const Pack d = dy.row(row).load(first, width);
    const Pack g = gate.row(row).load(first, width), u = up.row(row).load(first, width);
    Pack to_gate, to_up;
#pragma unroll
    for (int i = 0; i < pack_size; i++) {
        const float s = sigmoid<Arithmetic>(g[i]);
        to_gate[i] = (d[i] * u[i]) * (s * (1.0F + g[i] * (1.0F - s)));
        to_up[i] = d[i] * (g[i] * s);
    }
    dgate.row(row).store(first, width, to_gate);
    dup.row(row).store(first, width, to_up);
}

template <class Arithmetic> void swiglu(const Call &call)
{
    const auto whole = [&](int operand) { return Columns{call.floats(operand), 0}; };
    const RowPacks packs{1, call.count(0)};
    if (call.op == LKS_OP_SWIGLU)
        call.run<apply_swiglu<Arithmetic>>(packs.grid(), whole(2), whole(0), whole(1), packs);
    else
        call.run<apply_swiglu_grad<Arithmetic>>(packs.grid(), whole(3), whole(4), whole(0),
                                                whole(1), whole(2), packs);
}

/* NUM-70 */
template <class Arithmetic> void swiglu_packed(const Call &call)
{
    const RowPacks packs{call.all_positions(), call.width(1)};
    call.run<apply_swiglu<Arithmetic>>(packs.grid(), call.columns(1), call.columns(0),
                                       call.columns(0, packs.width), packs);
}

/* NUM-71 */
template <class Arithmetic> void swiglu_packed_grad(const Call &call)
{
    const RowPacks packs{call.all_positions(), call.width(0)};
    call.run<apply_swiglu_grad<Arithmetic>>(packs.grid(), call.columns(2),
                                            call.columns(2, packs.width), call.columns(0),
                                            call.columns(1), call.columns(1, packs.width), packs);
}

} // namespace lks::gpu
