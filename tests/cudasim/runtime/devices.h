// The limits of the simulated devices.
#ifndef CUDASIM_DEVICES_H
#define CUDASIM_DEVICES_H

#include <cstddef>

namespace cudasim
{

constexpr unsigned max_block_threads = 1024, max_block_depth = 64, max_grid_height = 65535;
constexpr size_t max_argument_bytes = 4096, default_shared_bytes = size_t{48} << 10;

// What a kernel may opt in to, by the setting `capability`.
size_t max_shared_bytes();

} // namespace cudasim

#endif
