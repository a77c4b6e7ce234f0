// The schedule of attention on a CPU. A tile is a block of queries against all keys.
#pragma once

#include "compiler/schedule/cpu/product.h"

namespace tegula::cpu {

struct AttentionFacts {
  StaticSize batch;
  StaticSize queries;
  StaticSize keys;
  int64_t scoreBytes = 4;
  /// Whether a select hides keys, and the weights are floats.
  bool isMasked = false;
  /// Whether the weights are exponentials over their sum.
  bool isSoftmax = false;
};

struct AttentionSchedule {
  int64_t blockQueries = 1;
  /// Whether the last keys are left out where the mask hides them from a whole tile.
  bool skipsKeys = false;
  /// Whether the softmax's division comes after the second product.
  bool defersDivision = false;

  /// These follow from `blockQueries`, by the functions for products and rows.
  int64_t rowWidth = 1;
  ProductSchedule scores;
  ProductSchedule mixing;

  /// Keys are skipped in groups that every unrolled loop over them divides.
  int64_t keyGroup() const;

  void describe(Fields &fields);
  bool operator==(const AttentionSchedule &) const = default;
};

AttentionSchedule scheduleAttention(const Machine &machine, const AttentionFacts &facts);

} // namespace tegula::cpu
