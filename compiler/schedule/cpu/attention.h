// The schedule of attention on a CPU. A tile is a block of queries against all keys, or with few
// queries against a part of them.
#pragma once

#include "compiler/schedule/cpu/product.h"

namespace tegula::cpu {

struct AttentionFacts {
  StaticSize batch;
  StaticSize queries;
  StaticSize keys;
  int64_t scoreBytes = 4;
  /// Whether a mask hides keys, and the weights are floats.
  bool isMasked = false;
  bool isMaskAdded = false;
  bool isSoftmax = false;
  /// What `partsOfKeys` gave, if the kernel has memory for that.
  int64_t keyParts = 1;
};

struct AttentionSchedule {
  int64_t blockQueries = 1;
  /// Whether keys are left out where the mask hides them from a whole tile.
  bool skipsKeys = false;
  /// The keys that a running softmax takes at a time. With 0 a tile keeps whole rows of scores.
  int64_t blockKeys = 0;
  /// The most tiles that share the keys, and the fewest keys that are worth one.
  int64_t keyParts = 1;
  int64_t shortestPart = 0;

  /// These follow from `blockQueries`, by the functions for products and rows.
  int64_t rowWidth = 1;
  ProductSchedule scores;
  ProductSchedule mixing;

  /// Keys are skipped in groups that every unrolled loop over them divides.
  int64_t keyGroup() const;

  void describe(Fields &fields);
  bool operator==(const AttentionSchedule &) const = default;
};

/// Into how many parts the keys are cut at most, so that many cores have work.
int64_t partsOfKeys(const Machine &machine, const AttentionFacts &facts);

AttentionSchedule scheduleAttention(const Machine &machine, const AttentionFacts &facts);

} // namespace tegula::cpu
