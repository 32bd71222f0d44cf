/* A launch as the operations see it.
 *
 * An operation is one function, which runs twice. First it is only measured: it takes its scratch,
 * and its kernels and products are skipped. So what it asks for and what it uses cannot differ. */
#pragma once

#include "../host/blas.cuh"
#include "../host/failure.cuh"
#include "../host/memory.cuh"
#include "../host/settings.cuh"

namespace lks::gpu
{

/* Only kernels' sources see inside these: see grid.cuh. */
struct Columns;
struct Floats;
struct Grid;
struct Rows;

class Call
{
  public:
    /* For a launch that has been checked. */
    Call(const lks_launch &launch, const Settings &port_settings);
    /* From here on the call runs, and is not only measured. */
    void bind(cudaStream_t on, Blas &device_blas, char *scratch);

    bool measuring() const
    {
        return !blas;
    }

    template <class T> T *pointer(int operand) const
    {
        return reinterpret_cast<T *>(addresses[operand]);
    }

    Floats floats(int operand) const;
    /* Of an operand [R,T,W], from column `first` on. */
    Columns columns(int operand, int64_t first = 0) const;
    int64_t count(int operand) const;
    /* The last extent. */
    int64_t width(int operand) const;
    /* Of the first operand, [R,T,...]: R, T, R T, and a row's live positions. */
    int64_t rows() const;
    int64_t positions() const;
    int64_t all_positions() const;
    int64_t length(int64_t row) const;
    /* Puts the lengths on the device. */
    Rows device_rows();

    /* Scratch, aligned to 256 bytes. Setting `taken` back gives up what was taken since. */
    template <class T> T *take(int64_t wanted)
    {
        return reinterpret_cast<T *>(take_bytes(wanted, sizeof(T)));
    }

    Floats take_floats(int64_t wanted);
    /* Takes a workspace for the product, which it gives up again. */
    void multiply(BlasProduct product);

    template <auto Kernel, class... Arguments> void run(Grid grid, Arguments... arguments) const;

    lks_op op;
    lks_profile profile;
    lks_scalars scalars;
    lks_operand operands[LKS_MAX_OPERANDS]{};
    char *addresses[LKS_MAX_OPERANDS]{};
    const int64_t *lengths = nullptr; /* on the host; null while measuring, as if all were full */
    Settings settings;
    cudaStream_t stream = nullptr;
    uint64_t taken = 0, most_taken = 0;

  private:
    char *take_bytes(int64_t wanted, size_t size);

    Blas *blas = nullptr;
    char *scratch_start;
};

/* Calls visit(first, count) for each stretch of live positions that no padding interrupts. */
template <class Visit> void for_each_live_run(const Call &call, Visit visit)
{
    for (int64_t row = 0; row < call.rows(); row++) {
        const int64_t first = row * call.positions();
        while (row + 1 < call.rows() && call.length(row) == call.positions())
            row++;
        const int64_t count = row * call.positions() + call.length(row) - first;
        if (count > 0)
            visit(first, count);
    }
}

} // namespace lks::gpu
