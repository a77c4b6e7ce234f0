#include "runtime/module/exchanges.h"

#include "runtime/base/text.h"

#include <algorithm>

namespace tegula::runtime {

using format::ExchangeKind;

Status checkGroups(ExchangeKind kind, std::span<const uint32_t> groups, uint32_t groupSize,
                   uint32_t processCount) {
  bool isPermute = kind == ExchangeKind::Permute;
  if (groupSize == 0 || groups.size() % groupSize != 0 || (isPermute && groupSize != 2))
    return badInput("expected ", isPermute ? "pairs" : "groups of one size");

  // A permute has a list of senders and one of receivers.
  std::vector<bool> isListed(size_t{processCount} * 2);
  for (size_t index = 0; index < groups.size(); ++index) {
    uint32_t rank = groups[index];
    if (rank >= processCount)
      return badInput("there is no process ", rank, " among ", processCount);
    size_t entry = (isPermute && index % 2 == 1 ? processCount : 0) + size_t{rank};
    if (isListed[entry])
      return badInput("process ", rank, " is listed twice");
    isListed[entry] = true;
  }

  bool needsAll = kind == ExchangeKind::Gather || kind == ExchangeKind::AllToAll;
  if (needsAll && groups.size() != processCount)
    return badInput("process ", std::ranges::find(isListed, false) - isListed.begin(),
                    " is in no group");
  return {};
}

Status checkExchange(const format::ExchangeT &exchange, uint32_t processCount) {
  if (exchange.kind >= format::kExchangeNames.size())
    return badInput("unknown kind ", exchange.kind);
  return checkGroups(static_cast<ExchangeKind>(exchange.kind), exchange.groups, exchange.group_size,
                     processCount);
}

std::string nameOfExchange(const format::VariantT &variant, uint32_t number) {
  return concat(format::kExchangeNames[variant.exchanges[number]->kind], "_", number);
}

} // namespace tegula::runtime
