#include "compiler/kernel/gpu/team.h"

#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

/// Each member reads this many totals from shared memory, at most.
constexpr int64_t kMostParts = 8;
/// With less to do, a member would spend most of its time combining.
constexpr int64_t kElementsPerMember = 8;
constexpr int64_t kAssumedLength = 1024;
/// Below this many columns, narrower workgroups are needed to give every core some.
constexpr int64_t kManyColumns = 8192;

} // namespace

TeamShape chooseTeams(const Machine &machine, Index count, Index length, bool isAlongRows) {
  IndexSpace &space = length.space();
  Index known = space.constant(length.constant().value_or(kAssumedLength));
  Index busyMembers = ceilDiv(known, kElementsPerMember);

  if (isAlongRows) {
    // A short row is read in one go, so that a warp's rows make one stretch of memory.
    int64_t members = std::max(powerOfTwoFor(known, 1, kWarpThreads),
                               powerOfTwoFor(busyMembers, 1, kMostParts * machine.subgroupLanes));
    int64_t fewestTeams = std::max<int64_t>(kWarpThreads / members, 1);
    return {members, powerOfTwoFor(count, fewestTeams, kWorkgroupThreads / members), true};
  }

  bool isWide = count.constant().value_or(kManyColumns) >= kManyColumns;
  int64_t teams = powerOfTwoFor(count, 1, isWide ? kWarpThreads : kWarpThreads / 2);
  int64_t mostMembers = kMostParts * std::max<int64_t>(machine.subgroupLanes / teams, 1);
  return {powerOfTwoFor(busyMembers, kWarpThreads / teams, mostMembers), teams, false};
}

Index Team::number() const {
  Index thread = workgroup_.thread();
  return shape_.isAlongRows ? floorDiv(thread, shape_.members) : mod(thread, shape_.teams);
}

Index Team::member() const {
  Index thread = workgroup_.thread();
  return shape_.isAlongRows ? mod(thread, shape_.members) : floorDiv(thread, shape_.teams);
}

Values Team::loop(Index length, ValueRange totals, ArrayRef<Type> sums,
                  function_ref<void(Index, Values &)> body) {
  auto visit = [&](Index round, ValueRange before) {
    return workgroup_.ifBelow(round * shape_.members + member(), length, before, [&](Index index) {
      Values after(before);
      body(index, after);
      return after;
    });
  };
  return SumLoop(workgroup_.builder(), sums).run(ceilDiv(length, shape_.members), 1, totals, visit);
}

Value Team::combine(Operation *combiner, Value partial) {
  VectorBuilder &builder = workgroup_.builder();
  auto join = [&](Value left, Value right) { return builder.apply(combiner, {left, right})[0]; };

  // Members differ in the bits of their thread numbers from `distance` up to `end`.
  int64_t distance = shape_.isAlongRows ? 1 : shape_.teams;
  int64_t end = distance * shape_.members;
  for (; distance < std::min(end, workgroup_.emitter().machine().subgroupLanes); distance *= 2)
    partial = join(partial, workgroup_.shuffle(partial, distance));
  if (distance == end)
    return partial;

  Index thread = workgroup_.thread();
  Buffer partials = workgroup_.exchange(partial.getType());
  workgroup_.barrier();
  builder.store(partials, thread, partial);
  workgroup_.barrier();

  Index first = floorDiv(thread, end) * end + mod(thread, distance);
  Value total = builder.load(partials, first);
  for (int64_t offset = distance; offset < end; offset += distance)
    total = join(total, builder.load(partials, first + offset));
  return total;
}

void Team::once(Value condition, function_ref<void()> body) {
  Value isFirst = workgroup_.isBelow(member(), member().space().constant(1));
  workgroup_.when(workgroup_.builder().createOrFold<arith::AndIOp>(condition, isFirst), body);
}

} // namespace tegula::gpu
