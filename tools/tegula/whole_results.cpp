#include "tools/tegula/whole_results.h"

#include "runtime/io/shards.h"

#include <algorithm>

namespace tegula::tool {
namespace {

using namespace runtime;

/// A guess: long enough to hide a network's latency. It is a multiple of every element's size.
constexpr uint64_t kWindowBytes = uint64_t{4} << 20;

/// For a stretch of a shard. An empty one is the last.
struct Request {
  uint64_t result = 0;
  uint64_t start = 0;
  uint64_t sizeBytes = 0;
};

/// The lowest rank that holds each shard.
std::vector<uint32_t> holdersOf(const std::optional<Sharding> &sharding) {
  if (!sharding)
    return {0};
  std::vector<uint32_t> holders(std::ranges::max(sharding->held) + 1);
  for (size_t rank = sharding->held.size(); rank-- > 0;)
    holders[sharding->held[rank]] = rank;
  return holders;
}

Runs runsOf(const TensorType &whole, const Sharding &sharding, uint32_t rank) {
  return {whole.shape, sharding.parts, sharding.placeOf(rank), infoOf(whole.element).sizeBytes()};
}

uint64_t offsetInWhole(const Runs &runs, uint64_t offsetInShard) {
  return runs.offsetOf(offsetInShard / runs.sizeBytes()) + offsetInShard % runs.sizeBytes();
}

} // namespace

Result<WholeResults> WholeResults::of(const Processes &processes,
                                      std::span<const Parameter> parameters,
                                      std::span<const TensorView> shards) {
  for (size_t index = 0; index < shards.size(); ++index)
    if (!parameters[index].type.isStatic())
      TEGULA_TRY(processes.checkSame("has " + toString(shards[index].element, shards[index].shape))
                     .at(describeParameter("result", index, parameters[index])));
  return WholeResults(processes, parameters, shards);
}

TensorType WholeResults::wholeOf(size_t result, const TensorView &shard) const {
  if (const std::optional<Sharding> &sharding = parameters_[result].sharding)
    return {shard.element, sharding->wholeShape(shard.shape)};
  return {shard.element, {shard.shape.begin(), shard.shape.end()}};
}

Status WholeResults::read(const std::function<Status(std::span<const ResultStream>)> &work) {
  if (!processes_->isFirst())
    return processes_->agree(answer());

  std::vector<ResultStream> streams;
  for (size_t result = 0; result < shards_.size(); ++result) {
    auto readPiece = [this, result](uint64_t offset) { return readWindow(result, offset); };
    streams.push_back(parameters_[result].sharding
                          ? ResultStream{wholeOf(result, shards_[result]), readPiece}
                          : ResultStream::of(shards_[result]));
  }
  Status status = work(streams);

  Request last;
  for (uint32_t rank = 1; rank < processes_->count(); ++rank)
    TEGULA_TRY(processes_->communicator()->send(rank, std::as_bytes(std::span(&last, 1))));
  return processes_->agree(status);
}

Status WholeResults::answer() const {
  Communicator &communicator = *processes_->communicator();
  while (true) {
    Request request;
    TEGULA_TRY(communicator.receive(0, std::as_writable_bytes(std::span(&request, 1))));
    if (request.sizeBytes == 0)
      return {};
    Bytes shard = shards_[request.result].bytes();
    TEGULA_TRY(communicator.send(0, shard.subspan(request.start, request.sizeBytes)));
  }
}

Result<Bytes> WholeResults::fetch(size_t result, uint32_t holder, uint64_t start, uint64_t end) {
  if (holder == 0 || start == end)
    return shards_[result].bytes().subspan(start, end - start);

  Communicator &communicator = *processes_->communicator();
  Request request{result, start, end - start};
  received_.resize(request.sizeBytes);
  TEGULA_TRY(communicator.send(holder, std::as_bytes(std::span(&request, 1))));
  TEGULA_TRY(communicator.receive(holder, received_));
  return Bytes(received_);
}

Result<Bytes> WholeResults::readWindow(size_t result, uint64_t offset) {
  const std::optional<Sharding> &sharding = parameters_[result].sharding;
  TensorType whole = wholeOf(result, shards_[result]);
  TEGULA_ASSIGN(uint64_t sizeBytes, sizeBytesOf(whole.element, whole.shape));
  window_.resize(std::min(kWindowBytes, sizeBytes - offset));

  for (uint32_t holder : holdersOf(sharding)) {
    Runs runs = runsOf(whole, *sharding, holder);
    uint64_t next = runs.bytesBefore(offset);
    TEGULA_ASSIGN(Bytes rest,
                  fetch(result, holder, next, runs.bytesBefore(offset + window_.size())));
    while (!rest.empty()) {
      size_t length = std::min<uint64_t>(rest.size(), runs.sizeBytes() - next % runs.sizeBytes());
      std::ranges::copy(rest.first(length), &window_[offsetInWhole(runs, next) - offset]);
      rest = rest.subspan(length);
      next += length;
    }
  }
  return Bytes(window_);
}

Status WholeResults::compare(size_t result, const TensorView &expected,
                             const Tolerance &tolerance) const {
  const TensorView &got = shards_[result];
  TensorType whole = wholeOf(result, got);
  if (got.element != expected.element || !std::ranges::equal(got.shape, expected.shape))
    return {StatusCode::ComparisonFailed,
            concat("expected ", toString(wholeOf(result, expected)), ", got ", toString(whole))};

  const std::optional<Sharding> &sharding = parameters_[result].sharding;
  Difference own = differenceOf(got, expected, tolerance);
  if (size_t elementBytes = infoOf(got.element).sizeBytes(); sharding && own.count != 0)
    own.first =
        offsetInWhole(runsOf(whole, *sharding, processes_->rank()), own.first * elementBytes) /
        elementBytes;

  TEGULA_ASSIGN(std::vector<Difference> all, processes_->gather(own));
  Difference total;
  for (uint32_t holder : holdersOf(sharding)) {
    uint64_t count = total.count + all[holder].count;
    if (all[holder].count != 0 && (total.count == 0 || all[holder].first < total.first))
      total = all[holder];
    total.count = count;
  }
  return total.status(whole.element, whole.shape);
}

} // namespace tegula::tool
