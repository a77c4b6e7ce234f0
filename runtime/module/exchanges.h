// A variant's table of exchanges: what makes an entry sound, and what people call it.
#pragma once

#include "format/exchange.h"
#include "format/module_generated.h"
#include "runtime/base/status.h"

#include <span>

namespace tegula::runtime {

/// Whether the groups are as format/exchange.h asks for the kind. The compiler asks this too.
Status checkGroups(format::ExchangeKind kind, std::span<const uint32_t> groups, uint32_t groupSize,
                   uint32_t processCount);

Status checkExchange(const format::ExchangeT &exchange, uint32_t processCount);

/// Such as "gather_3".
std::string nameOfExchange(const format::VariantT &variant, uint32_t number);

} // namespace tegula::runtime
