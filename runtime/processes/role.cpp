#include "runtime/processes/role.h"

#include "format/exchange.h"

#include <algorithm>
#include <span>

namespace tegula::runtime {
namespace {

using format::ExchangeKind;

void addGroup(Role &role, ExchangeKind kind, std::span<const uint32_t> group, uint32_t rank) {
  auto size = static_cast<uint32_t>(group.size());
  auto own = static_cast<uint32_t>(std::ranges::find(group, rank) - group.begin());
  if (own == size)
    return;

  if (kind == ExchangeKind::Gather || kind == ExchangeKind::AllToAll) {
    auto pieceFor = [&](uint32_t member) { return kind == ExchangeKind::AllToAll ? member : 0; };
    role.kept = {pieceFor(own), own};
    // Each starts with its neighbour, so that not all send to the same process at once.
    for (uint32_t step = 1; step < size; ++step) {
      uint32_t source = (own + size - step) % size;
      uint32_t target = (own + step) % size;
      role.sources.push_back({group[source], source});
      role.targets.push_back({group[target], pieceFor(target)});
    }
  } else if (own != 0) {
    role.sources.push_back({group.front(), 0});
  } else {
    if (kind == ExchangeKind::Broadcast || group.back() == rank)
      role.kept = {0, 0};
    for (uint32_t target : group)
      if (target != rank)
        role.targets.push_back({target, 0});
  }
}

} // namespace

Role roleIn(const format::ExchangeT &exchange, uint32_t rank) {
  Role role;
  for (size_t start = 0; start < exchange.groups.size(); start += exchange.group_size)
    addGroup(role, static_cast<ExchangeKind>(exchange.kind),
             std::span(exchange.groups).subspan(start, exchange.group_size), rank);
  return role;
}

} // namespace tegula::runtime
