// The schedules of attention on a GPU. A tile is a block of queries, or that and a part of the
// keys.
#pragma once

#include "compiler/schedule/gpu/blocks.h"

namespace tegula::gpu {

/// For weights that are no softmax, whose scores are computed anew in each pass over the keys.
struct PassSchedule {
  BlockSchedule scoring;
  BlockSchedule mixing;
  /// One team for each query of the tile.
  TeamSchedule rows;

  bool operator==(const PassSchedule &) const = default;
  void describe(Fields &fields) {
    scoring.describe(fields, "scoring");
    mixing.describe(fields, "mixing");
    rows.describe(fields);
  }
};

PassSchedule schedulePasses(const Machine &machine, const BlockFacts &scoring,
                            const BlockFacts &mixing);

/// The rows of one multiplication on tensor cores. So many queries are *few*.
constexpr int64_t kFewQueries = 16;

/// The ways to take blocks of keys into a running softmax. Each has a file in
/// kernel/gpu/attention/.
enum class Walk : uint8_t {
  Blocks,    ///< Two blocks of products, with the scores in shared memory between them.
  Fragments, ///< On NVIDIA's tensor cores, with the scores in the registers of each warp.
  Teams,     ///< For few queries: a few threads multiply one key at a time with all of them.
};

/// What is known of the op that hides scores.
struct MaskFacts {
  /// Whether it adds a mask, and does not select by one.
  bool isAdded = false;
  /// Whether arithmetic on indices decides some of it, and whether anything else does.
  bool hasBounds = false;
  bool hasValues = false;
  /// Of integers that move with the key.
  int64_t comparisons = 0;
};

struct SoftmaxFacts {
  /// With queries as rows, keys as columns, and a static depth.
  BlockFacts scoring;
  /// With static columns.
  BlockFacts mixing;
  /// Of an element of the keys, as it is loaded.
  int64_t keyBytes = 4;
  /// Whether keys and values are read as they lie in memory, and not computed.
  bool isStored = true;
  /// The loads of a logit that depend on its key, and whether it takes a math function.
  int64_t logitLoads = 0;
  bool callsMath = false;
  std::optional<MaskFacts> mask = {};
  /// From `partsOfKeys`.
  int64_t keyParts = 1;
  /// Whether the machine has a copy engine, which can reach queries, keys and values.
  bool isMappable = false;
};

struct SoftmaxSchedule {
  Walk walk = Walk::Blocks;
  int64_t threads = 0;
  /// Of a tile, and of a block.
  int64_t queries = 0;
  int64_t keys = 0;
  /// How blocks at either end of the keys are found to be hidden.
  bool skipsByBounds = false;
  bool skipsByValues = false;
  /// The most parts of the keys, and the fewest blocks in one.
  int64_t keyParts = 1;
  int64_t partBlocks = 1;

  /// For blocks and teams: the threads that share a query's keys, or a key's features.
  int64_t members = 1;
  /// For blocks.
  BlockSchedule scoring = {};
  BlockSchedule mixing = {};
  /// For fragments. There is room for `stages` blocks of both keys and values.
  Multiplier multiplier = Multiplier::Scalar;
  int64_t stages = 1;
  bool keepsQueries = false;
  /// Whether those of keys, values and fragments are found anew for each block, and not kept.
  bool recomputesAddresses = false;
  bool usesWarpgroups = false;
  /// For teams: the features that a member loads at once.
  int64_t neighbours = 1;

  bool skipsKeys() const { return skipsByBounds || skipsByValues; }

  bool operator==(const SoftmaxSchedule &) const = default;
  void describe(Fields &fields);
};

/// The mixtures of a tile leave its registers this many columns at a time.
constexpr int64_t kPieceColumns = 64;
/// Of its rows in shared memory. Eight columns of four neighbouring rows lie in different banks.
constexpr int64_t kPieceStride = kPieceColumns + 8;

SoftmaxSchedule scheduleSoftmax(const Machine &machine, const SoftmaxFacts &facts);

/// For the kernel that merges the parts. It has a tile for each query, which walks all keys by
/// itself if what the parts have found cannot be trusted.
SoftmaxSchedule scheduleMerging(const Machine &machine, const SoftmaxFacts &facts);

/// Among how many tiles the keys of a softmax are cut at most. `batches` may be an estimate.
int64_t partsOfKeys(const Machine &machine, int64_t batches, StaticSize queries, StaticSize keys);

} // namespace tegula::gpu
