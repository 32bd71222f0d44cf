// The parts of CUDA C++ that nvcc has built in. The build includes this before each source.
//
// Only what gives the same bits on a GPU is here as itself. A function that is missing fails the
// build, which is better than a stand-in that hides a difference.
#ifndef CUDASIM_LANGUAGE_H
#define CUDASIM_LANGUAGE_H

#include "cudasim_core.h"

#include <cuda_runtime.h>
#include <dlfcn.h>
#include <math.h>
#include <string.h>
#include <type_traits>
#include <utility>

// After the toolkit's header, because it renames types.
#include "cudasim_vectors.h"

// NOLINTBEGIN(bugprone-reserved-identifier)

// The tag lets device/shared_memory.cpp find these variables in the symbol table.
#undef __shared__
#define __shared__ static __attribute__((abi_tag("shared")))
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__

#define dlopen cudasim::open_library
#define dlsym cudasim::find_symbol
#define dlerror cudasim::loader_error

constexpr int warpSize = cudasim::warp_size;

namespace cudasim
{

template <class To, class From> To bits_as(const From &from)
{
    To to{};
    memcpy(static_cast<void *>(&to), &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class... Parameters> struct Signature {
    template <size_t... Index>
    static void call(const void *kernel, [[maybe_unused]] void *const *arguments,
                     std::index_sequence<Index...>)
    {
        reinterpret_cast<void (*)(Parameters...)>(const_cast<void *>(kernel))(
            *static_cast<const Parameters *>(arguments[Index])...);
    }
    static void run(const void *kernel, void *const *arguments)
    {
        call(kernel, arguments, std::index_sequence_for<Parameters...>{});
    }
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    static constexpr Parameter list[] = {{sizeof(Parameters), std::is_pointer_v<Parameters>}...,
                                         {}};
    static constexpr KernelType type = {run, list, sizeof...(Parameters)};
};

// A GPU converts a NaN to zero, or to the least value of 64 bits, and clamps everything else.
template <class Whole> Whole saturate(double value)
{
    const double limit = ldexp(1, 8 * sizeof(Whole) - 1);
    const Whole most = static_cast<Whole>(~0ULL >> (65 - 8 * sizeof(Whole)));
    if (value != value)
        return sizeof(Whole) == 8 ? -most - 1 : 0;
    return value >= limit ? most : value < -limit ? -most - 1 : static_cast<Whole>(value);
}

} // namespace cudasim

// More specialised than the toolkit's template, so it is chosen, and learns the kernel's type.
template <class... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream)
{
    return static_cast<cudaError_t>(cudasim::launch(reinterpret_cast<const void *>(kernel),
                                                    cudasim::Signature<Parameters...>::type, grid,
                                                    block, arguments, shared_bytes, stream));
}

// The toolkit has these two templates for nvcc alone.
template <class... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute which, int value)
{
    return cudaFuncSetAttribute(reinterpret_cast<const void *>(kernel), which, value);
}

template <class... Parameters>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)(Parameters...))
{
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(kernel));
}

// ---- Barriers and warps ----

#define CUDASIM_SITE cudasim::Site site = cudasim::Site()

inline void __syncthreads(CUDASIM_SITE)
{
    cudasim::meet_block(false, site);
}

inline int __syncthreads_count(int vote, CUDASIM_SITE)
{
    return cudasim::meet_block(vote != 0, site);
}

inline int __syncthreads_or(int vote, CUDASIM_SITE)
{
    return cudasim::meet_block(vote != 0, site) != 0;
}

inline int __syncthreads_and(int vote, CUDASIM_SITE)
{
    return cudasim::meet_block(vote == 0, site) == 0;
}

inline void __syncwarp(unsigned mask = ~0U, CUDASIM_SITE)
{
    cudasim::meet_warp(mask, nullptr, nullptr, site);
}

inline unsigned __ballot_sync(unsigned mask, int vote, CUDASIM_SITE)
{
    return cudasim::ballot(mask, vote != 0, site);
}

inline int __any_sync(unsigned mask, int vote, CUDASIM_SITE)
{
    return cudasim::ballot(mask, vote != 0, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, CUDASIM_SITE)
{
    return cudasim::ballot(mask, vote == 0, site) == 0;
}

#define CUDASIM_SHUFFLE(name, kind, Lane)                                                          \
    template <class T> T name(unsigned mask, T value, Lane lane, int width = 32, CUDASIM_SITE)     \
    {                                                                                              \
        static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8);                                  \
        const cudasim::Shuffle how = {cudasim::Shuffle::kind, static_cast<uint16_t>(lane), width}; \
        return cudasim::bits_as<T>(                                                                \
            cudasim::cudasim_shuffle(how, mask, cudasim::bits_as<uint64_t>(value), site));         \
    }
CUDASIM_SHUFFLE(__shfl_sync, index, int)
CUDASIM_SHUFFLE(__shfl_up_sync, up, unsigned)
CUDASIM_SHUFFLE(__shfl_down_sync, down, unsigned)
CUDASIM_SHUFFLE(__shfl_xor_sync, butterfly, int)

[[noreturn]] inline void __trap()
{
    cudasim::trap("trap", "the kernel called __trap");
}

// ---- Atomics. Threads take turns only at barriers, so a plain update is atomic. ----

#define CUDASIM_ATOMIC(name, Type, result)                                                         \
    inline Type name(std::add_pointer_t<Type> address, Type value)                                 \
    {                                                                                              \
        const Type old = *address;                                                                 \
        *address = (result);                                                                       \
        return old;                                                                                \
    }
#define CUDASIM_WHOLE_ATOMICS(Type)                                                                \
    CUDASIM_ATOMIC(atomicAdd, Type,                                                                \
                   static_cast<Type>(0ULL + std::make_unsigned_t<Type>(old) +                      \
                                     std::make_unsigned_t<Type>(value)))                           \
    CUDASIM_ATOMIC(atomicExch, Type, value)                                                        \
    CUDASIM_ATOMIC(atomicOr, Type, old | value)                                                    \
    CUDASIM_ATOMIC(atomicAnd, Type, old &value)                                                    \
    CUDASIM_ATOMIC(atomicMax, Type, old < value ? value : old)                                     \
    CUDASIM_ATOMIC(atomicMin, Type, value < old ? value : old)                                     \
    inline Type atomicCAS(std::add_pointer_t<Type> address, Type expected, Type value)             \
    {                                                                                              \
        return atomicExch(address, *address == expected ? value : *address);                       \
    }
CUDASIM_WHOLE_ATOMICS(int)
CUDASIM_WHOLE_ATOMICS(unsigned)
CUDASIM_WHOLE_ATOMICS(unsigned long long)
CUDASIM_ATOMIC(atomicAdd, float, old + value)
CUDASIM_ATOMIC(atomicAdd, double, old + value)

// ---- Arithmetic ----

#define CUDASIM_FUNCTION(Result, name, parameters, value)                                          \
    inline Result name parameters                                                                  \
    {                                                                                              \
        return static_cast<Result>(value);                                                         \
    }
#define CUDASIM_MIN_MAX(Type)                                                                      \
    CUDASIM_FUNCTION(Type, min, (Type a, Type b), b < a ? b : a)                                   \
    CUDASIM_FUNCTION(Type, max, (Type a, Type b), a < b ? b : a)

// clang-format off
CUDASIM_MIN_MAX(int)
CUDASIM_MIN_MAX(unsigned)
CUDASIM_MIN_MAX(long)
CUDASIM_MIN_MAX(unsigned long)
CUDASIM_MIN_MAX(long long)
CUDASIM_MIN_MAX(unsigned long long)
CUDASIM_FUNCTION(float, min, (float a, float b), fminf(a, b))
CUDASIM_FUNCTION(float, max, (float a, float b), fmaxf(a, b))
CUDASIM_FUNCTION(double, min, (double a, double b), fmin(a, b))
CUDASIM_FUNCTION(double, max, (double a, double b), fmax(a, b))

CUDASIM_FUNCTION(float, __uint_as_float, (unsigned x), cudasim::bits_as<float>(x))
CUDASIM_FUNCTION(float, __int_as_float, (int x), cudasim::bits_as<float>(x))
CUDASIM_FUNCTION(unsigned, __float_as_uint, (float x), cudasim::bits_as<unsigned>(x))
CUDASIM_FUNCTION(int, __float_as_int, (float x), cudasim::bits_as<int>(x))
CUDASIM_FUNCTION(double, __longlong_as_double, (long long x), cudasim::bits_as<double>(x))
CUDASIM_FUNCTION(long long, __double_as_longlong, (double x), cudasim::bits_as<long long>(x))

CUDASIM_FUNCTION(float, __fadd_rn, (float a, float b), a + b)
CUDASIM_FUNCTION(float, __fsub_rn, (float a, float b), a - b)
CUDASIM_FUNCTION(float, __fmul_rn, (float a, float b), a * b)
CUDASIM_FUNCTION(float, __fdiv_rn, (float a, float b), a / b)
CUDASIM_FUNCTION(float, __frcp_rn, (float x), 1 / x)
CUDASIM_FUNCTION(float, __fsqrt_rn, (float x), sqrtf(x))
CUDASIM_FUNCTION(float, __fmaf_rn, (float a, float b, float c), fmaf(a, b, c))
CUDASIM_FUNCTION(double, __dadd_rn, (double a, double b), a + b)
CUDASIM_FUNCTION(double, __dmul_rn, (double a, double b), a * b)
CUDASIM_FUNCTION(double, __fma_rn, (double a, double b, double c), fma(a, b, c))
CUDASIM_FUNCTION(float, __double2float_rn, (double x), x)
CUDASIM_FUNCTION(float, __ll2float_rn, (long long x), x)
CUDASIM_FUNCTION(int, __float2int_rn, (float x), cudasim::saturate<int>(rintf(x)))
CUDASIM_FUNCTION(long long, __float2ll_rn, (float x), cudasim::saturate<long long>(rintf(x)))
CUDASIM_FUNCTION(long long, __double2ll_rn, (double x), cudasim::saturate<long long>(rint(x)))

CUDASIM_FUNCTION(int, __popc, (unsigned x), __builtin_popcount(x))
CUDASIM_FUNCTION(int, __ffs, (int x), __builtin_ffs(x))
CUDASIM_FUNCTION(int, __clz, (int x), x ? __builtin_clz(static_cast<unsigned>(x)) : 32)
CUDASIM_FUNCTION(int, __clzll, (long long x), x ? __builtin_clzll(static_cast<uint64_t>(x)) : 64)

// These are off in their last bits, so that nothing exact can lean on them. glibc declares names
// like the macros' for itself.
CUDASIM_FUNCTION(float, rsqrtf, (float x), cudasim::approximate(1 / sqrtf(x)))
CUDASIM_FUNCTION(float, __fdividef, (float a, float b), cudasim::approximate(a / b))
#define __expf(x) cudasim::approximate(expf(x))
#define __logf(x) cudasim::approximate(logf(x))
#define __log2f(x) cudasim::approximate(log2f(x))
// clang-format on

template <class T> T __ldg(const T *address)
{
    return *address;
}

inline void __threadfence()
{
}

// NOLINTEND(bugprone-reserved-identifier)

#endif
