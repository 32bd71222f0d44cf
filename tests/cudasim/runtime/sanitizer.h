// Tells AddressSanitizer about memory and stacks that it does not manage. Without it, does nothing.
#ifndef CUDASIM_SANITIZER_H
#define CUDASIM_SANITIZER_H

#include <cstddef>

#ifdef CUDASIM_ASAN
#include <sanitizer/asan_interface.h>
#endif

namespace cudasim
{

inline void forbid([[maybe_unused]] void *start, [[maybe_unused]] size_t bytes)
{
#ifdef CUDASIM_ASAN
    __asan_poison_memory_region(start, bytes);
#endif
}

inline void allow([[maybe_unused]] void *start, [[maybe_unused]] size_t bytes)
{
#ifdef CUDASIM_ASAN
    __asan_unpoison_memory_region(start, bytes);
#endif
}

// How many of these bytes come before the first forbidden one.
inline size_t allowed_bytes([[maybe_unused]] void *start, size_t bytes)
{
#ifdef CUDASIM_ASAN
    if (void *first = __asan_region_is_poisoned(start, bytes))
        return static_cast<size_t>(static_cast<char *>(first) - static_cast<char *>(start));
#endif
    return bytes;
}

} // namespace cudasim

#endif
