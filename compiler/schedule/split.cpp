// The constants here are guesses.
#include "compiler/schedule/split.h"

#include "compiler/schedule/register_tile.h"

#include <llvm/ADT/STLExtras.h>

#include <array>
#include <cmath>
#include <numeric>

namespace tegula {
namespace {

/// Less is done in tens of microseconds.
constexpr int64_t kLeastWork = int64_t{1} << 20;
constexpr int64_t kLeastLength = 8192;
/// For the first three kinds. More results make enough tiles.
constexpr std::array<int64_t, 3> kMostResults = {4, 256, 4096};
constexpr int64_t kFewestParts = 4;
/// Of a dynamic length, a part is worth a tile, and far longer than the merging of its totals.
constexpr int64_t kPartWork = int64_t{32} * 1024;
constexpr int64_t kPartTerms = 1024;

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

/// Weights are split only where half of the cores would have no panel. Parts are all alike and cut
/// no group or bundle, so the weights are stored as they would be whole.
std::optional<Split> splitWeights(const Machine &machine, const SplitFacts &facts) {
  constexpr int64_t kRowsInTile = 12;
  constexpr int64_t kShortestPart = 256;
  if (machine.isGpu() || facts.lengths.size() != 1 || facts.results == 0)
    return std::nullopt;
  int64_t length = facts.lengths.front().value_or(0);
  int64_t tiles = llvm::divideCeilSigned(facts.results / facts.columns, kRowsInTile) *
                  llvm::divideCeilSigned(facts.columns, panelColumns(machine, 4, facts.columns));
  if (2 * tiles > machine.cores || length * facts.columns < kLeastWork / 4)
    return std::nullopt;

  for (int64_t parts = std::min(2 * machine.cores / tiles, length / kShortestPart); parts > 1;
       --parts)
    if (length % (parts * std::lcm<int64_t>(facts.groupSteps, 32)) == 0)
      return Split{0, length / parts};
  return std::nullopt;
}

} // namespace

std::optional<Split> scheduleSplit(const Machine &machine, const SplitFacts &facts) {
  if (facts.kind == SplitFacts::Kind::Weights)
    return splitWeights(machine, facts);
  int64_t mostResults = kMostResults[static_cast<size_t>(facts.kind)];
  if (facts.results == 0 || facts.results > mostResults || llvm::is_contained(facts.lengths, 0))
    return std::nullopt;

  double known = 1;
  double assumed = 1;
  for (StaticSize length : facts.lengths) {
    known *= static_cast<double>(length.value_or(1));
    assumed *= static_cast<double>(estimate(length));
  }
  if (known >= static_cast<double>(std::max(kLeastLength, kLeastWork / facts.results)))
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

} // namespace tegula
