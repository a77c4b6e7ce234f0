#include "runtime/processes/core_share.h"

#include "runtime/base/topology.h"

#include <algorithm>

namespace tegula::runtime {

size_t coreShareOf(std::span<const int> own, std::span<const std::vector<int>> all,
                   const std::filesystem::path &root) {
  std::vector<int> claims;
  for (const std::vector<int> &cpus : all)
    claims.insert(claims.end(), cpus.begin(), cpus.end());
  size_t share = usableCoreCount(claims, root) * own.size() / std::max<size_t>(claims.size(), 1);
  return std::clamp<size_t>(share, 1, usableCoreCount(own, root));
}

} // namespace tegula::runtime
