// How a long reduction with few results is cut into parts that run side by side.
#pragma once

#include "compiler/schedule/machine.h"
#include "compiler/schedule/sizes.h"

namespace tegula {

struct SplitFacts {
  enum class Kind : uint8_t { AlongRows, DownColumns, Product };

  Kind kind = Kind::AlongRows;
  int64_t results = 1;
  /// Of each loop that is reduced.
  std::vector<StaticSize> lengths;
  /// The divisions and math functions that go into each term.
  int64_t costlyOps = 0;
  /// Of a product, whose results are batches of these.
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t factorBits = 32;
  /// Whether the number of results is dynamic, and `results` a guess.
  bool areResultsAssumed = false;
  /// Whether its totals may go into the weights of attention, which is to be one kernel.
  bool feedsAttention = false;
};

/// One of those loops is cut into as many whole parts as it holds, and a remainder.
struct Split {
  size_t loop = 0;
  int64_t partLength = 1;

  bool operator==(const Split &) const = default;
};

/// Nothing if the reduction is better left whole.
std::optional<Split> scheduleSplit(const Machine &machine, const SplitFacts &facts);

/// Of a product with packed weights, whose depth can be cut between any two of its `groups`.
struct ThinProduct {
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t groups = 1;
  int64_t groupSteps = 1;
  int64_t panelColumns = 1;
  int64_t codeBits = 32;
};

/// The equal parts to cut its depth into, or 1.
int64_t partsOfWeights(const Machine &machine, const ThinProduct &product);

} // namespace tegula
