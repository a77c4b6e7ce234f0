// Which GPU a process takes where several on one machine have named none.
#pragma once

#include <cstdint>
#include <vector>

namespace tegula::runtime {

/// The indices of the GPUs that are as good as the best. Empty where none can be opened.
std::vector<uint32_t> listCuda();
std::vector<uint32_t> listVulkan();

} // namespace tegula::runtime
