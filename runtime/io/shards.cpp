#include "runtime/io/shards.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace tegula::runtime {
namespace {

/// How far a mapped file is read before its pages are given back. A guess.
constexpr uint64_t kPieceBytes = 2 * kHugePageBytes;

/// A column-major array is a row-major one with its dimensions reversed.
Runs runsOf(const StoredArray &whole, Shard shard) {
  std::vector<int64_t> shape = whole.type.shape;
  std::vector<uint32_t> parts = shard.sharding.parts;
  std::vector<int64_t> place = shard.sharding.placeOf(shard.rank);
  if (whole.isColumnMajor) {
    std::ranges::reverse(shape);
    std::ranges::reverse(parts);
    std::ranges::reverse(place);
  }
  return {shape, parts, place, infoOf(whole.type.element).sizeBytes()};
}

/// It has the whole's data still.
Result<StoredArray> describeShard(StoredArray whole, Shard shard) {
  TEGULA_ASSIGN(whole.type.shape, shard.sharding.shardShape(whole.type.shape));
  return whole;
}

} // namespace

Runs::Runs(Shape whole, std::span<const uint32_t> parts, Shape place, size_t elementBytes)
    : sizeBytes_(elementBytes) {
  uint64_t strideBytes = elementBytes;
  for (size_t dimension = whole.size(); dimension-- > 0; strideBytes *= whole[dimension]) {
    uint64_t size = whole[dimension] / parts[dimension];
    firstOffset_ += place[dimension] * size * strideBytes;
    if (sizeBytes_ == strideBytes) {
      sizeBytes_ *= size;
    } else {
      steps_.push_back({size, strideBytes});
      count_ *= size;
    }
  }
  if (sizeBytes_ == 0)
    count_ = 0;
}

uint64_t Runs::offsetOf(uint64_t run) const {
  uint64_t offset = firstOffset_;
  for (const Step &step : steps_) {
    offset += run % step.count * step.strideBytes;
    run /= step.count;
  }
  return offset;
}

uint64_t Runs::bytesBefore(uint64_t offset) const {
  // The runs before `low` have ended by then, and those from `high` on have not.
  uint64_t low = 0;
  for (uint64_t high = count_; low < high;) {
    uint64_t middle = std::midpoint(low, high);
    if (offsetOf(middle) + sizeBytes_ <= offset)
      low = middle + 1;
    else
      high = middle;
  }
  return low * sizeBytes_ + (low < count_ ? offset - std::min(offset, offsetOf(low)) : 0);
}

Result<Tensor> readShard(const StoredArray &whole, Shard shard, const RunReader &read) {
  TEGULA_ASSIGN(StoredArray array, describeShard(whole, shard));
  Runs runs = runsOf(whole, shard);
  TEGULA_ASSIGN(Memory memory, Memory::allocate(runs.count() * runs.sizeBytes()));
  for (uint64_t run = 0; run < runs.count(); ++run)
    TEGULA_TRY(
        read(runs.offsetOf(run), memory.bytes().subspan(run * runs.sizeBytes(), runs.sizeBytes())));

  array.data = memory.bytes();
  TEGULA_ASSIGN(Tensor plain, Tensor::fromStored(array, nullptr));
  if (plain.view().data != memory.data())
    return plain;
  return Tensor(array.type, std::move(memory));
}

Result<Tensor> loadShard(const StoredArray &whole, std::shared_ptr<const InputFile> file,
                         std::optional<Shard> shard) {
  if (!shard)
    return Tensor::fromStored(whole, std::move(file));

  TEGULA_ASSIGN(StoredArray array, describeShard(whole, *shard));
  if (Runs runs = runsOf(whole, *shard); file && runs.count() == 1) {
    array.data = whole.data.subspan(runs.offsetOf(0), runs.sizeBytes());
    return Tensor::fromStored(array, std::move(file));
  }

  uint64_t droppedUpTo = 0;
  auto copyRun = [&](uint64_t offset, std::span<std::byte> run) {
    for (uint64_t start = 0; start < run.size(); start += kPieceBytes) {
      if (file && offset + start - droppedUpTo >= kPieceBytes) {
        file->dropPages();
        droppedUpTo = offset + start;
      }
      std::memcpy(&run[start], &whole.data[offset + start],
                  std::min(kPieceBytes, run.size() - start));
    }
    return Status();
  };
  Result<Tensor> tensor = readShard(whole, *shard, copyRun);
  if (file)
    file->dropPages();
  return tensor;
}

} // namespace tegula::runtime
