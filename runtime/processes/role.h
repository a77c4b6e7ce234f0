// What one process does in one exchange, as pieces that go from point to point.
#pragma once

#include "format/module_generated.h"

#include <optional>

namespace tegula::runtime {

/// With no source and nothing kept, the process receives zeros.
struct Role {
  /// A piece of the buffer that is sent or received, and the process at its other end.
  struct Link {
    uint32_t peer;
    uint32_t piece;
  };

  std::vector<Link> sources;
  std::vector<Link> targets;
  /// From which piece to which it copies for itself.
  std::optional<std::pair<uint32_t, uint32_t>> kept;
};

Role roleIn(const format::ExchangeT &exchange, uint32_t rank);

} // namespace tegula::runtime
