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
/// Along a shorter dimension, too many threads would have no element.
constexpr int64_t kShortestSide = 8;

struct Turned {
  Access access;
  Buffer square = {};
  /// A row is a word longer than a side, so that a column has one element in each bank.
  int64_t rowStride = 0;
};

std::optional<size_t> contiguousDimension(const Placement &placement, Index offset) {
  for (auto [dimension, variable] : llvm::enumerate(placement.outer())) {
    if (placement.outerSizes()[dimension].constant().value_or(kShortestSide) < kShortestSide)
      continue;
    if (Index stride = offset.strideAlong(variable); stride && stride.is(1))
      return dimension;
  }
  return std::nullopt;
}

class TransposingMap {
public:
  TransposingMap(Emitter &emitter, const Placement &placement)
      : emitter_(emitter), placement_(placement) {}

  bool match() {
    Value first = emitter_.results().front();
    Position stored = emitter_.positionAt(placement_, first, placement_.outer());
    std::optional<size_t> along =
        contiguousDimension(placement_, emitter_.generator().offsetOf(first, stored));
    if (!along || llvm::any_of(llvm::make_pointer_range(emitter_.kernel().front()), isReduction))
      return false;
    stores_ = *along;

    AccessFinder finder(emitter_.generator());
    for (Value result : emitter_.results())
      finder.read(result, emitter_.positionAt(placement_, result, placement_.outer()));
    for (const Access &access : finder.accesses())
      if (access.buffer.memref)
        consider(access);
    return !turned_.empty();
  }

  void emit(function_ref<void(ArrayRef<Index>)> storeElements) {
    VectorBuilder &builder = emitter_.builder();
    Workgroup workgroup(emitter_, kWorkgroupThreads);
    for (Turned &input : turned_) {
      Type element = input.access.buffer.element;
      input.rowStride = kSide + std::max<int64_t>(4 / workgroup.sharedBytesOf(element), 1);
      input.square = workgroup.shared(element, kSide * input.rowStride);
    }

    Position grid(placement_.outerSizes());
    for (size_t dimension : {loads_, stores_})
      grid[dimension] = ceilDiv(grid[dimension], kSide);

    emitter_.forEachTile(grid, [&](const Position &tile) {
      forEachInSquare(workgroup, tile, stores_, loads_, [&](Index row, Index column, auto outer) {
        for (const Turned &input : turned_)
          builder.store(input.square, row * input.rowStride + column,
                        builder.load(input.access.buffer, offsetAt(input, outer)));
      });
      workgroup.barrier();
      forEachInSquare(workgroup, tile, loads_, stores_, [&](Index column, Index row, auto outer) {
        for (const Turned &input : turned_)
          emitter_.generator().preload(input.access.buffer, offsetAt(input, outer),
                                       builder.load(input.square, row * input.rowStride + column));
        storeElements(outer);
      });
    });
  }

private:
  void consider(const Access &access) {
    std::optional<size_t> along = contiguousDimension(placement_, access.offset);
    if (!along || *along == stores_ || (!turned_.empty() && *along != loads_) ||
        !access.offset.dependsOn(placement_.outer()[stores_]))
      return;

    int64_t elementBytes = std::max<int64_t>(elementSizeBytes(access.buffer.element), 4);
    int64_t squareBytes = kSide * (kSide + 1) * elementBytes;
    if (usedBytes_ + squareBytes > emitter_.machine().sharedMemoryBytes)
      return;
    usedBytes_ += squareBytes;
    loads_ = *along;
    turned_.push_back({access});
  }

  Index offsetAt(const Turned &input, ArrayRef<Index> outer) const {
    return substitute(input.access.offset, placement_.outer(), outer).front();
  }

  /// Neighbouring threads lie along the dimension `fast`.
  void forEachInSquare(Workgroup &workgroup, const Position &tile, size_t slow, size_t fast,
                       function_ref<void(Index ofSlow, Index ofFast, ArrayRef<Index>)> body) {
    ArrayRef<Index> sizes = placement_.outerSizes();
    workgroup.forEach(emitter_.space().constant(kSide * kSide), [&](Index number) {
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

  Emitter &emitter_;
  const Placement &placement_;
  /// The dimensions along which they are contiguous.
  size_t stores_ = 0;
  size_t loads_ = 0;
  SmallVector<Turned> turned_;
  int64_t usedBytes_ = 0;
};

} // namespace

bool emitTransposingMap(Emitter &emitter, const Placement &placement,
                        function_ref<void(ArrayRef<Index>)> storeElements) {
  TransposingMap map(emitter, placement);
  if (!map.match())
    return false;
  map.emit(storeElements);
  return true;
}

} // namespace tegula::gpu
