// How a long reduction with few results is cut into parts that run side by side.
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/sizes.h"

namespace tegula {

struct SplitFacts {
  enum class Kind : uint8_t { AlongRows, DownColumns, Product, Weights };

  Kind kind = Kind::AlongRows;
  int64_t results = 1;
  /// Of each loop that is reduced.
  std::vector<StaticSize> lengths;
  /// Of a product with weights: its columns, and the steps that share a scale.
  int64_t columns = 1;
  int64_t groupSteps = 1;
};

/// One of those loops is cut into as many whole parts as it holds, and a remainder.
struct Split {
  size_t loop = 0;
  int64_t partLength = 1;

  bool operator==(const Split &) const = default;
};

/// Nothing if the reduction is better left whole.
std::optional<Split> scheduleSplit(const Machine &machine, const SplitFacts &facts);

} // namespace tegula
