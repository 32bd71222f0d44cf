// The shared memory of the running kernel, which every block finds poisoned.
#ifndef CUDASIM_SHARED_MEMORY_H
#define CUDASIM_SHARED_MEMORY_H

#include <cstddef>
#include <set>
#include <string>

namespace cudasim
{

class SharedMemory
{
  public:
    SharedMemory(const void *kernel, size_t dynamic_bytes);
    void poison_all();
    bool margin_intact() const;
    // Learns which static variables the kernel uses from those that have changed.
    size_t find_static_bytes();

  private:
    std::set<size_t> &used;
};

bool in_shared_memory(const void *start, size_t bytes);

// From the symbol table, for messages.
std::string kernel_name(const void *kernel);

} // namespace cudasim

#endif
