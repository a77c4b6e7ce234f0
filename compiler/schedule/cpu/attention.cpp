#include "compiler/schedule/cpu/attention.h"

#include "compiler/schedule/cpu/blocks.h"

#include <numeric>

namespace tegula::cpu {
namespace {

/// Skipping is not worth its tests for a few vectors of keys. A guess.
constexpr int64_t kFewestKeysToSkip = 96;
constexpr int64_t kLongestUnroll = 16;

/// Both are multiples of every `keyGroup`. Chosen on SmolLM2-360M's heads.
constexpr int64_t kBlockKeys = 512;
constexpr int64_t kShortestPart = 256;
/// The tile that finishes last merges the parts by itself, so they must stay small.
constexpr int64_t kMostQueriesInParts = 16;
constexpr int64_t kMostParts = 32;

} // namespace

int64_t AttentionSchedule::keyGroup() const {
  return std::lcm(std::lcm(rowWidth, kLongestUnroll), scores.registers.columns());
}

void AttentionSchedule::describe(Fields &fields) {
  fields.heading("attention");
  fields.number("queries", blockQueries);
  fields.flag("skips_keys", skipsKeys);
  fields.number("running_keys", blockKeys);
  fields.numbers("key_parts", {&keyParts, &shortestPart});
  fields.number("row_width", rowWidth);
  scores.describe(fields);
  mixing.describe(fields);
}

int64_t partsOfKeys(const Machine &machine, const AttentionFacts &facts) {
  if (!facts.isSoftmax || machine.isInterpreted || facts.batch.value_or(0) == 0 ||
      facts.queries.value_or(0) == 0 || facts.queries > kMostQueriesInParts)
    return 1;
  return std::clamp<int64_t>(std::min(kTilesPerCore * machine.cores / *facts.batch,
                                      facts.keys.value_or(INT64_MAX) / kShortestPart),
                             1, kMostParts);
}

AttentionSchedule scheduleAttention(const Machine &machine, const AttentionFacts &facts) {
  AttentionSchedule schedule;
  schedule.skipsKeys = facts.isMasked && facts.keys.value_or(INT64_MAX) >= kFewestKeysToSkip;
  schedule.blockKeys = facts.isSoftmax ? kBlockKeys : 0;
  if (facts.keyParts > 1) {
    schedule.blockQueries = sizeOrGuess(facts.queries);
    schedule.keyParts = facts.keyParts;
    schedule.shortestPart = kShortestPart;
    return schedule;
  }

  // Each tile packs the keys and the values anew, so tiles are as tall as their scores can be
  // within half of level 2, but not so tall that there are too few of them.
  int64_t queries = sizeOrGuess(facts.queries);
  int64_t height = chooseRegisterTile(machine, facts.scoreBytes, {}, {}).rows;
  int64_t keys = std::min(sizeOrGuess(facts.keys), facts.isSoftmax ? kBlockKeys : INT64_MAX);
  int64_t fitting = machine.level2CacheBytes / 2 / (keys * facts.scoreBytes);
  int64_t shared = sizeOrGuess(facts.batch) * queries / kWantedBlocks;
  int64_t limit = std::clamp(std::min(fitting, shared), 12 * height, 24 * height);
  // A causal mask hides from a tile only the keys past its last query, so shorter tiles skip more.
  // One that is added is mostly an encoder's padding, which shorter tiles do not help.
  if (schedule.skipsKeys && !facts.isMaskAdded)
    limit = std::clamp(queries / 8, 5 * height, limit);
  schedule.blockQueries = std::min(evenBlock(facts.queries, limit, height), queries);
  return schedule;
}

} // namespace tegula::cpu
