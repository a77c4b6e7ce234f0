#include "runtime/processes/agreement.h"

#include "format/preamble.h"
#include "runtime/module/exchanges.h"

#include <algorithm>
#include <cstring>

namespace tegula::runtime {
namespace {

/// Of the exchange's kind, and of its groups that have both processes.
uint64_t checksumBetween(const format::ExchangeT &exchange, uint32_t first, uint32_t second) {
  uint64_t checksum = exchange.kind;
  for (size_t start = 0; start < exchange.groups.size(); start += exchange.group_size) {
    std::span group = std::span(exchange.groups).subspan(start, exchange.group_size);
    if (std::ranges::count(group, first) != 0 && std::ranges::count(group, second) != 0)
      checksum += format::checksumOf(std::as_bytes(group));
  }
  return checksum;
}

} // namespace

Result<std::vector<uint64_t>> gatherNumbers(Communicator &communicator, uint64_t own) {
  std::vector<uint64_t> all(communicator.size());
  TEGULA_TRY(communicator.gatherInto(std::as_bytes(std::span(&own, 1)),
                                     std::as_writable_bytes(std::span(all))));
  return all;
}

Status checkModules(Communicator &communicator, const Module &module, bool isOwn) {
  // The preamble's checksum covers the metadata's, and that those of all blobs.
  format::Preamble preamble;
  std::memcpy(&preamble, module.content().data(), sizeof(preamble));
  uint64_t identity = isOwn ? 0 : preamble.checksum;
  TEGULA_ASSIGN(std::vector<uint64_t> identities, gatherNumbers(communicator, identity));
  if (identities.front() != identity)
    return badInput("it has another module than rank 0");
  if (module.processCount() != communicator.size())
    return badInput("the module is for ", module.processCount(),
                    module.processCount() == 1 ? " process" : " processes",
                    ", but the communicator has ", communicator.size());
  return {};
}

Status checkExchangesFit(Communicator &communicator, const format::VariantT &variant) {
  size_t count = variant.exchanges.size();
  TEGULA_ASSIGN(std::vector<uint64_t> counts, gatherNumbers(communicator, count));
  if (counts.front() != count)
    return badInput("its program has ", counted(count, "exchange"), ", but that of rank 0 has ",
                    counts.front());

  // For each process and each exchange, what this one expects to have to do with that one.
  uint32_t rank = communicator.rank();
  std::vector<uint64_t> own;
  for (uint32_t peer = 0; peer < communicator.size(); ++peer)
    for (const auto &exchange : variant.exchanges)
      own.push_back(checksumBetween(*exchange, rank, peer));
  std::vector<uint64_t> all(own.size() * communicator.size());
  TEGULA_TRY(communicator.gatherInto(std::as_bytes(std::span(own)),
                                     std::as_writable_bytes(std::span(all))));

  for (uint32_t peer = 0; peer < communicator.size(); ++peer)
    for (uint32_t number = 0; number < count; ++number)
      if (const std::string &name = variant.exchanges[number]->name;
          own[peer * count + number] != all[peer * own.size() + rank * count + number])
        return badInput("its exchange ", nameOfExchange(variant, number),
                        name.empty() ? "" : concat(" (", name, ")"),
                        " has another kind or group than that of rank ", peer);
  return {};
}

} // namespace tegula::runtime
