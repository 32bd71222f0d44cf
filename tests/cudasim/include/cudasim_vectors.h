// The vector types of 16 bytes, checked whenever one is copied. A GPU faults on a misaligned one,
// but the host often does not, and UndefinedBehaviorSanitizer passes over copies of structs.
#ifndef CUDASIM_VECTORS_H
#define CUDASIM_VECTORS_H

#include "cudasim_core.h"

namespace cudasim
{

template <class Vector> struct Aligned : Vector {
    using Element = decltype(Vector::x);

    Aligned() = default;
    Aligned(Element a, Element b) : Vector{a, b}
    {
    }
    Aligned(Element a, Element b, Element c, Element d) : Vector{a, b, c, d}
    {
    }
    Aligned(const Vector &other) : Vector(other)
    {
    }
    Aligned(const Aligned &other) : Vector(*checked(&other))
    {
    }
    Aligned &operator=(const Aligned &other)
    {
        *checked<Vector>(this) = *checked(&other);
        return *this;
    }

  private:
    template <class T> static T *checked(T *address)
    {
        asm("" : "+r"(address)); // or the compiler would take the type's word for it
        if (reinterpret_cast<uintptr_t>(address) % sizeof(Vector) != 0)
            trap("alignment", "a vector of 16 bytes is at %p", static_cast<const void *>(address));
        return address;
    }
};

using Float4 = Aligned<float4>;
using Int4 = Aligned<int4>;
using Uint4 = Aligned<uint4>;
using Longlong2 = Aligned<longlong2>;
using Ulonglong2 = Aligned<ulonglong2>;

} // namespace cudasim

#define float4 cudasim::Float4
#define int4 cudasim::Int4
#define uint4 cudasim::Uint4
#define longlong2 cudasim::Longlong2
#define ulonglong2 cudasim::Ulonglong2

#endif
