#include "runtime/base/sharding.h"

#include "runtime/base/text.h"

#include <algorithm>

namespace tegula::runtime {

Status Sharding::check(size_t shardRank, uint32_t processCount) const {
  if (parts.size() != shardRank + (isStacked ? 1 : 0) || held.size() != processCount)
    return badInput("its sharding does not fit its rank or the number of processes");

  uint64_t shardCount = 1;
  for (uint32_t count : parts)
    shardCount = std::min(shardCount * count, uint64_t{processCount} + 1);
  std::vector<bool> isHeld(shardCount);
  for (uint32_t shard : held) {
    if (shard >= shardCount)
      return badInput("its sharding has no shard ", shard);
    isHeld[shard] = true;
  }
  if (std::ranges::find(isHeld, false) != isHeld.end())
    return badInput("its sharding has a shard that no process holds");
  return {};
}

std::vector<int64_t> Sharding::wholeShape(Shape shard) const {
  std::vector<int64_t> whole(isStacked ? 1 : 0, 1);
  whole.insert(whole.end(), shard.begin(), shard.end());
  for (size_t dimension = 0; dimension < whole.size(); ++dimension)
    if (int64_t &size = whole[dimension];
        size > 0 && __builtin_mul_overflow(size, parts[dimension], &size))
      size = INT64_MAX;
  return whole;
}

Result<std::vector<int64_t>> Sharding::shardShape(Shape whole) const {
  if (whole.size() != parts.size())
    return badInput("expected rank ", parts.size(), ", got ", whole.size());
  if (isStacked && whole.front() != parts.front())
    return badInput("expected a first size of ", parts.front(), ", got ", whole.front());

  std::vector<int64_t> shard;
  for (size_t dimension = isStacked ? 1 : 0; dimension < whole.size(); ++dimension) {
    if (whole[dimension] % parts[dimension] != 0)
      return badInput("dimension ", dimension, " has the size ", whole[dimension],
                      ", which cannot be cut into ", parts[dimension], " equal parts");
    shard.push_back(whole[dimension] / parts[dimension]);
  }
  return shard;
}

std::vector<int64_t> Sharding::placeOf(uint32_t rank) const {
  std::vector<int64_t> place(parts.size());
  uint32_t number = held[rank];
  for (size_t dimension = parts.size(); dimension-- > 0; number /= parts[dimension])
    place[dimension] = number % parts[dimension];
  return place;
}

} // namespace tegula::runtime
