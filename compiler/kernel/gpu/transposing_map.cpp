// A map whose stores run along one dimension, and some of whose loads along another.
//
// Neighbouring threads cannot follow both. So a workgroup takes a square of the two dimensions,
// copies those inputs to shared memory along theirs, and then computes along that of the stores.
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/workgroup.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kSide = kWarpThreads;

std::optional<size_t> contiguousDimension(const Placement &placement, Index offset) {
  for (auto [dimension, variable, size] :
       llvm::enumerate(placement.outer(), placement.outerSizes()))
    if (Index stride = offset.strideAlong(variable);
        stride && stride.is(1) && fillsSquares(size.constant()))
      return dimension;
  return std::nullopt;
}

/// Neighbouring threads lie along the dimension `fast`.
void forEachInSquare(Workgroup &workgroup, ArrayRef<Index> sizes, const Position &tile, size_t slow,
                     size_t fast,
                     function_ref<void(Index ofSlow, Index ofFast, ArrayRef<Index>)> body) {
  workgroup.forEach(workgroup.emitter().space().constant(kSide * kSide), [&](Index number) {
    Index ofSlow = floorDiv(number, kSide);
    Index ofFast = mod(number, kSide);
    workgroup.ifBelow(tile[slow] * kSide + ofSlow, sizes[slow], [&](Index alongSlow) {
      workgroup.ifBelow(tile[fast] * kSide + ofFast, sizes[fast], [&](Index alongFast) {
        Position outer = tile;
        outer[slow] = alongSlow;
        outer[fast] = alongFast;
        body(ofSlow, ofFast, outer);
      });
    });
  });
}

/// The `turned` inputs are contiguous along the dimension `loads`, and the results along `stores`.
void emitSquares(Emitter &emitter, const Placement &placement, const TransposingSchedule &schedule,
                 size_t loads, size_t stores, ArrayRef<Access> turned) {
  VectorBuilder &builder = emitter.builder();
  Workgroup workgroup(emitter, schedule.threads);
  // A row is a bank longer than a side, so that a column has one element in each bank.
  auto strideOf = [&](Buffer buffer) {
    return kSide +
           std::max<int64_t>(kBankBytes / sharedBytesOf(emitter.machine(), buffer.element), 1);
  };
  SmallVector<Buffer> squares;
  for (const Access &input : turned.take_front(schedule.operands))
    squares.push_back(workgroup.shared(input.buffer.element, kSide * strideOf(input.buffer)));
  auto offsetAt = [&](const Access &input, ArrayRef<Index> outer) {
    return substitute(input.offset, placement.outer(), outer).front();
  };

  ArrayRef<Index> sizes = placement.outerSizes();
  Position grid(sizes);
  for (size_t dimension : {loads, stores})
    grid[dimension] = ceilDiv(grid[dimension], kSide);

  emitter.forEachTile(grid, [&](const Position &tile) {
    forEachInSquare(workgroup, sizes, tile, stores, loads,
                    [&](Index row, Index column, auto outer) {
                      for (auto [square, input] : llvm::zip_first(squares, turned))
                        builder.store(square, row * strideOf(square) + column,
                                      builder.load(input.buffer, offsetAt(input, outer)));
                    });
    workgroup.barrier();
    forEachInSquare(
        workgroup, sizes, tile, loads, stores, [&](Index column, Index row, auto outer) {
          for (auto [square, input] : llvm::zip_first(squares, turned))
            emitter.generator().preload(input.buffer, offsetAt(input, outer),
                                        builder.load(square, row * strideOf(square) + column));
          emitter.storeElements(placement, outer);
        });
  });
}

} // namespace

bool emitTransposingMap(Emitter &emitter, const Placement &placement) {
  Value first = emitter.results().front();
  Position stored = emitter.positionAt(placement, first, placement.outer());
  std::optional<size_t> stores =
      contiguousDimension(placement, emitter.generator().offsetOf(first, stored));
  if (!stores || llvm::any_of(llvm::make_pointer_range(emitter.kernel().front()), isReduction))
    return false;

  std::optional<size_t> loads;
  SmallVector<Access> turned;
  SmallVector<int64_t> elementBytes;
  for (const Access &access : emitter.findLoads(placement)) {
    std::optional<size_t> along = contiguousDimension(placement, access.offset);
    if (!along || along == stores || (loads && along != loads) ||
        !access.offset.dependsOn(placement.outer()[*stores]))
      continue;
    loads = along;
    turned.push_back(access);
    elementBytes.push_back(elementSizeBytes(access.buffer.element));
  }

  std::optional<TransposingSchedule> schedule =
      scheduleTransposing(emitter.machine(), elementBytes);
  if (schedule)
    emitSquares(emitter, placement, emitter.follow(*schedule), *loads, *stores, turned);
  return schedule.has_value();
}

} // namespace tegula::gpu
