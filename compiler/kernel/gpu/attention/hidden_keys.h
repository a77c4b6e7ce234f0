// Finds the blocks at either end of the keys that a mask hides from all queries of a tile.
//
// Leaving those out is a bet, as on a CPU. A hidden key still counts in a row that has no better
// one, and no weight of zero hides a value that is not finite. So their *ceiling* is found too.
#pragma once

#include "compiler/kernel/gpu/attention/mask_bounds.h"

namespace tegula::gpu {

struct Survey {
  /// The blocks that are left.
  BlockRange visible;
  /// Blocks of which a select is known to hide nothing.
  BlockRange shown;
  /// Above the logits of all keys that are left out, or NaN if those cannot be ignored.
  mlir::Value ceiling;
};

/// What is known without a look at the mask.
Survey takeAll(const AttentionTile &tile, BlockRange blocks);

/// All threads must call it, and get the same. There may be no blocks.
Survey surveyKeys(const AttentionTile &tile, const MaskBounds &bounds, BlockRange blocks);

/// Keeps a survey in shared memory, so that it takes no registers until a part of it is needed.
class ParkedSurvey {
public:
  /// All threads must make it, once in a tile.
  ParkedSurvey(Workgroup &workgroup, const Survey &survey);

  /// Loads it. What is not used costs nothing.
  Survey load() const;

private:
  VectorBuilder &builder_;
  Survey survey_;
  /// Null if there is nothing to keep.
  Buffer counts_;
  Buffer ceiling_;
};

} // namespace tegula::gpu
