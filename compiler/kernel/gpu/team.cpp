#include "compiler/kernel/gpu/team.h"

#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {

Index Team::number() const {
  Index thread = workgroup_.thread();
  return shape_.isAlongRows ? floorDiv(thread, shape_.members) : mod(thread, shape_.teams);
}

Index Team::member() const {
  Index thread = workgroup_.thread();
  return shape_.isAlongRows ? mod(thread, shape_.members) : floorDiv(thread, shape_.teams);
}

Values Team::loop(Index length, ValueRange totals, ArrayRef<Type> sums,
                  function_ref<void(Index, Values &)> body, int64_t terms) {
  auto visit = [&](Index round, ValueRange before) {
    return workgroup_.ifBelow(round * shape_.members + member(), length, before, [&](Index index) {
      Values after(before);
      body(index, after);
      return after;
    });
  };
  return SumLoop(workgroup_.builder(), sums)
      .run(ceilDiv(length, shape_.members), terms, totals, visit);
}

Values Team::merge(const Totals &code, Values totals) {
  // Members differ in the bits of their thread numbers from `distance` up to `end`.
  int64_t distance = shape_.isAlongRows ? 1 : shape_.teams;
  int64_t end = distance * shape_.members;
  for (; distance < std::min(end, workgroup_.emitter().machine().subgroupLanes); distance *= 2)
    totals = code.mergeWith(totals, [&](Value own) { return workgroup_.shuffle(own, distance); });
  if (distance == end)
    return totals;

  VectorBuilder &builder = workgroup_.builder();
  Index thread = workgroup_.thread();
  Index first = floorDiv(thread, end) * end + mod(thread, distance);
  // Totals of one type take turns with the same memory.
  SmallVector<Values> parts(end / distance);
  for (Value own : totals) {
    Buffer shared = workgroup_.exchange(own.getType());
    workgroup_.barrier();
    builder.store(shared, thread, own);
    workgroup_.barrier();
    for (auto [number, part] : llvm::enumerate(parts))
      part.push_back(builder.load(shared, first + static_cast<int64_t>(number) * distance));
  }

  totals = parts.front();
  for (const Values &part : llvm::drop_begin(parts))
    totals = code.merge(totals, part);
  return totals;
}

void Team::once(Value condition, function_ref<void()> body) {
  Value isFirst = workgroup_.isBelow(member(), member().space().constant(1));
  VectorBuilder &builder = workgroup_.builder();
  builder.when(builder.createOrFold<arith::AndIOp>(condition, isFirst), body);
}

} // namespace tegula::gpu
