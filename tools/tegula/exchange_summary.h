// What a module says about the exchanges of a function, ready to be shown.
#pragma once

#include "format/exchange.h"
#include "format/module_generated.h"

namespace tegula::tool {

/// A size that is not known before a call is -1.
struct ExchangeSummary {
  /// Such as "gather_3".
  std::string name;
  const format::ExchangeT *exchange;
  int64_t pieceBytes;
  /// The most that one process sends to others each time.
  int64_t sentBytes;
  bool isInLoop;
};

/// In the order of the program.
std::vector<ExchangeSummary> summarizeExchanges(const format::VariantT &variant, size_t function);

} // namespace tegula::tool
