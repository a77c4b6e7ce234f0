// The constants here are guesses.
#include "compiler/schedule/split.h"

#include "compiler/schedule/gpu/contraction.h"
#include "compiler/schedule/gpu/threads.h"

#include <llvm/ADT/STLExtras.h>

#include <array>
#include <cmath>

namespace tegula {
namespace {

/// For each kind. Less is done in tens of microseconds. Columns come from further away than a row,
/// which the kernel before may have left in the cache.
constexpr std::array<int64_t, 3> kLeastWork = {1 << 20, 1 << 18, 1 << 20};
constexpr std::array<int64_t, 3> kLeastLength = {8192, 2048, 8192};
/// A math function takes as long as adding this many terms.
constexpr int64_t kCostlyWork = 8;
/// For each kind. More results make enough tiles.
constexpr std::array<int64_t, 3> kMostResults = {4, 256, 4096};
constexpr int64_t kFewestParts = 4;
/// Of a dynamic length, a part is worth a tile, and far longer than the merging of its totals.
constexpr int64_t kPartWork = int64_t{32} * 1024;
constexpr int64_t kPartTerms = 1024;
/// A GPU's product with no more rows or columns has its threads share the depth.
constexpr int64_t kThinSide = 8;
/// A part of its others is whole slices.
constexpr int64_t kGpuStepMultiple = 32;
/// The most elements that a GPU's thread loads at once.
constexpr int64_t kGpuNeighbours = 8;

/// Parts that leave no remainder save a kernel.
Split splitStatic(const std::vector<StaticSize> &lengths, int64_t mostParts) {
  for (auto [loop, length] : llvm::enumerate(lengths))
    for (int64_t parts = mostParts; length && parts >= kFewestParts; --parts)
      if (*length % parts == 0)
        return {loop, *length / parts};

  auto longest = llvm::max_element(lengths);
  return {static_cast<size_t>(longest - lengths.begin()),
          std::max<int64_t>(longest->value_or(0) / mostParts, 1)};
}

/// On a GPU: into how many parts the depth of a product in blocks is best cut.
int64_t partsOnGpu(const Machine &machine, int64_t batches, int64_t rows, int64_t columns,
                   int64_t depth, int64_t factorBits) {
  return gpu::partsOfDepth(
      machine, {.batches = batches,
                .rows = rows,
                .columns = columns,
                .sumBytes = std::max<int64_t>(factorBits / 8, 4),
                .multiplier = factorBits == 16 ? gpu::Multiplier::Half : gpu::Multiplier::Scalar,
                .depth = depth});
}

/// The most equal parts of whole slices, up to `parts`, unless those are under half as many.
std::optional<int64_t> equalParts(int64_t parts, int64_t groups, int64_t groupSteps) {
  for (int64_t fewer = parts; fewer > 1 && 2 * fewer >= parts; --fewer)
    if (groups % fewer == 0 && groups / fewer * groupSteps % kGpuStepMultiple == 0)
      return fewer;
  return std::nullopt;
}

std::optional<Split> splitBlocks(const Machine &machine, const SplitFacts &facts) {
  int64_t depth = 1;
  for (StaticSize length : facts.lengths)
    depth *= *length;
  int64_t parts = partsOnGpu(machine, facts.results / (facts.rows * facts.columns), facts.rows,
                             facts.columns, depth, facts.factorBits);
  for (auto [loop, length] : llvm::enumerate(facts.lengths))
    if (std::optional<int64_t> equal = equalParts(parts, *length, depth / *length))
      return Split{loop, *length / *equal};

  // What is left over is a third kernel, which only many parts make up for.
  auto longest = llvm::max_element(facts.lengths);
  int64_t partLength = **longest / parts / kGpuStepMultiple * kGpuStepMultiple;
  if (parts < kFewestParts || partLength == 0)
    return std::nullopt;
  return Split{static_cast<size_t>(longest - facts.lengths.begin()), partLength};
}

std::optional<Split> splitAmongTeams(const Machine &machine, const SplitFacts &facts) {
  int64_t length = 1;
  for (StaticSize each : facts.lengths)
    if (!each || llvm::MulOverflow(length, *each, length))
      return std::nullopt;
  int64_t parts =
      gpu::partsForTeams(machine, facts.results, length, facts.kind == SplitFacts::Kind::AlongRows);
  if (parts == 1)
    return std::nullopt;

  // Equal parts save a kernel, and aligned ones let a member take its neighbours at once.
  int64_t fewest = std::max(parts / 4, kFewestParts);
  for (int64_t multiple : {kGpuNeighbours, int64_t{1}})
    for (auto [loop, size] : llvm::enumerate(facts.lengths))
      for (int64_t count = parts + parts / 2; count >= fewest; --count)
        if (*size % count == 0 && length / count % multiple == 0)
          return Split{loop, *size / count};

  auto longest = llvm::max_element(facts.lengths);
  return Split{static_cast<size_t>(longest - facts.lengths.begin()),
               std::max<int64_t>(**longest / parts, 1)};
}

} // namespace

std::optional<Split> scheduleSplit(const Machine &machine, const SplitFacts &facts) {
  // A GPU's attention cuts its keys into parts by itself.
  if (machine.isGpu() && facts.feedsAttention)
    return std::nullopt;
  if (machine.isGpu() && facts.kind != SplitFacts::Kind::Product && facts.results > 0)
    if (std::optional<Split> split = splitAmongTeams(machine, facts))
      return split;
  if (facts.areResultsAssumed)
    return std::nullopt;

  bool isStatic = !llvm::is_contained(facts.lengths, StaticSize());
  if (machine.isGpu() && std::min(facts.rows, facts.columns) > kThinSide && isStatic &&
      facts.results > 0 && !llvm::is_contained(facts.lengths, 0))
    return splitBlocks(machine, facts);

  auto kind = static_cast<size_t>(facts.kind);
  int64_t mostResults = kMostResults[kind];
  if (facts.results == 0 || facts.results > mostResults || llvm::is_contained(facts.lengths, 0))
    return std::nullopt;

  double known = 1;
  double assumed = 1;
  for (StaticSize length : facts.lengths) {
    known *= static_cast<double>(length.value_or(1));
    assumed *= static_cast<double>(estimate(length));
  }
  int64_t leastLength = kLeastWork[kind] / facts.results / (1 + kCostlyWork * facts.costlyOps);
  if (known >= static_cast<double>(std::max(kLeastLength[kind], leastLength)))
    return splitStatic(facts.lengths, 2 * machine.cores);

  // From four rows on, fusion keeps a row's passes in one kernel, which a split would undo even
  // where the rows turn out short.
  auto dynamic = llvm::find(facts.lengths, StaticSize());
  if (dynamic == facts.lengths.end() ||
      (facts.kind == SplitFacts::Kind::AlongRows && facts.results == mostResults))
    return std::nullopt;
  auto terms = static_cast<double>(std::max(kPartTerms, kPartWork / facts.results));
  return Split{static_cast<size_t>(dynamic - facts.lengths.begin()),
               static_cast<int64_t>(std::ceil(terms * kAssumedSize / assumed))};
}

int64_t partsOfWeights(const Machine &machine, const ThinProduct &product) {
  // More rows are cut into tiles themselves.
  constexpr int64_t kMostRows = 12;
  // Merging the parts takes a launch, which is as long as reading kMergeBytes on one core. That
  // must be little beside the whole product, and less than the parts save on many cores.
  constexpr int64_t kMergeBytes = 48000;
  constexpr int64_t kFewestBytes = 40 * kMergeBytes;
  // A column of a part is long beside its start (chosen on gpt2-decode-int8), and cuts no bundle.
  constexpr int64_t kShortestPartBytes = 1024;
  constexpr int64_t kStepMultiple = 32;

  // Decoding a weight of under a byte takes about as long as reading one of a byte.
  int64_t depth = product.groups * product.groupSteps;
  int64_t columnBytes = depth * llvm::divideCeilSigned(product.codeBits, 8);
  int64_t bytes = columnBytes * product.columns;
  if (machine.isGpu()) {
    if (std::min(product.rows, product.columns) <= kThinSide || product.codeBits < 16)
      return 1;
    int64_t parts = partsOnGpu(machine, 1, product.rows, product.columns, depth, product.codeBits);
    return equalParts(parts, product.groups, product.groupSteps).value_or(1);
  }
  if (product.rows > kMostRows || bytes < kFewestBytes)
    return 1;

  int64_t panels = llvm::divideCeilSigned(product.columns, product.panelColumns);
  auto costOf = [&](int64_t parts) {
    int64_t rounds = llvm::divideCeilSigned(panels * parts, machine.cores);
    return bytes / (panels * parts) * rounds + (parts > 1 ? kMergeBytes : 0);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= columnBytes / kShortestPartBytes; ++parts)
    if (panels * parts <= kMostTilesPerCore * machine.cores && product.groups % parts == 0 &&
        depth % (parts * kStepMultiple) == 0 && costOf(parts) < costOf(best))
      best = parts;
  return best;
}

} // namespace tegula
