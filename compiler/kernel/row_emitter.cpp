// Kernels that reduce rows, which covers softmax and every norm without naming them.
//
// A row is finished before the next is begun, so it is read from the cache in all passes but the
// first. A pass is one loop over the row. It runs the reductions, and stores the results, that the
// passes before it have made possible. Softmax takes three: maximum, sum, quotient. Cheap values
// are computed again in each pass that needs them, and costly ones are kept in scratch.
#include "compiler/ir/costs.h"
#include "compiler/ir/index_maps.h"
#include "compiler/ir/reductions.h"
#include "compiler/kernel/emitter.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/TypeUtilities.h>

#include <set>

using namespace mlir;

namespace tegula {
namespace {

/// A guess, as for the map emitter, but each element is visited several times.
constexpr int64_t kTileElements = int64_t{8} * 1024;
constexpr int64_t kAssumedRowLength = 256;
/// Independent sums that hide the latency of an addition, in passes with nothing else to do.
constexpr int64_t kInterleavedSums = 4;

struct Pass {
  SmallVector<linalg::GenericOp> reductions;
  /// The numbers of the wide results that it stores.
  SmallVector<unsigned> results;
  /// Wide values that it writes to scratch, and those that it reads from there.
  SmallVector<Value> saved;
  SmallVector<Value> restored;
  /// Narrow values that can be computed once it has ended.
  SmallVector<Value> enabled;
  bool isCostly = false;
};

/// Decides which passes compute, keep or restore the wide values, from the last op to the first.
void planWideValues(const Placement &placement, DenseMap<Operation *, std::set<size_t>> neededIn,
                    MutableArrayRef<Pass> passes) {
  for (const auto &[op, place] : llvm::reverse(placement.places())) {
    std::set<size_t> runsIn = neededIn[op];
    if (runsIn.empty() || !(place.isWide || isReduction(op)))
      continue;

    if (costOf(op) == Cost::Costly) {
      size_t first = *runsIn.begin();
      passes[first].isCostly = true;
      if (runsIn.size() > 1)
        llvm::append_range(passes[first].saved, op->getResults());
      for (size_t later : llvm::drop_begin(runsIn))
        llvm::append_range(passes[later].restored, op->getResults());
      runsIn = {first};
    }
    for (Value operand : op->getOperands())
      if (const Placement::Place *source = placement.placeOf(operand); source && source->isWide)
        neededIn[operand.getDefiningOp()].insert(runsIn.begin(), runsIn.end());
  }
}

std::vector<Pass> planPasses(const Placement &placement, ValueRange results) {
  std::vector<Pass> passes;
  auto passAt = [&](size_t number) -> Pass & {
    passes.resize(std::max(passes.size(), number + 1));
    return passes[number];
  };

  // How many passes must end before each op's results exist.
  DenseMap<Operation *, size_t> passesBefore;
  DenseMap<Operation *, std::set<size_t>> neededIn;
  for (const auto &[op, place] : placement.places()) {
    size_t before = 0;
    for (Value operand : op->getOperands())
      before = std::max(before, passesBefore.lookup(operand.getDefiningOp()));

    if (isReduction(op)) {
      passAt(before).reductions.push_back(cast<linalg::GenericOp>(op));
      neededIn[op].insert(before++);
    } else if (!place.isWide) {
      llvm::append_range(passAt(before - 1).enabled, op->getResults());
    }
    passesBefore[op] = before;
  }

  for (auto [number, result] : llvm::enumerate(results)) {
    if (!placement.placeOf(result)->isWide)
      continue;
    size_t pass = passesBefore[result.getDefiningOp()];
    passAt(pass).results.push_back(number);
    neededIn[result.getDefiningOp()].insert(pass);
  }
  planWideValues(placement, std::move(neededIn), passes);
  return passes;
}

class RowEmitter {
public:
  explicit RowEmitter(Emitter &emitter)
      : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
        placement_(emitter.placeOps(/*hasRows=*/true)),
        rowLength_(product(emitter.space(), placement_.innerSizes())) {}

  void emit() {
    int64_t length = std::max<int64_t>(rowLength_.constant().value_or(kAssumedRowLength), 1);
    builder_.setWidth(std::min<int64_t>(emitter_.nativeWidth(), llvm::PowerOf2Ceil(length)));

    std::vector<Pass> passes = planPasses(placement_, emitter_.results());
    for (const Pass &pass : passes)
      for (Value value : pass.saved)
        saved_[value] = emitter_.scratch(getElementTypeOrSelf(value), rowLength_);

    Index rows = product(emitter_.space(), placement_.outerSizes());
    int64_t tileRows = std::max<int64_t>(kTileElements / length, 1);
    emitter_.forEachTile({ceilDiv(rows, tileRows)}, [&](Position tile) {
      VectorBuilder::Span span = blockOf(rows, tileRows, tile[0]);
      builder_.loop(span.count, [&](Index step) {
        row_ = delinearize(bounded(span.begin + step, rows), placement_.outerSizes());
        emitRow(passes);
      });
    });
  }

private:
  void emitRow(ArrayRef<Pass> passes) {
    for (const Pass &pass : passes) {
      emitPass(pass);
      for (Value value : pass.enabled)
        generator_.bind(value, generator_.element(value, positionOf(value)));
    }
    for (auto [number, result] : llvm::enumerate(emitter_.results()))
      if (!placement_.placeOf(result)->isWide)
        emitter_.storeResult(number, positionOf(result));
  }

  void emitPass(const Pass &pass) {
    bool isLong =
        rowLength_.constant().value_or(INT64_MAX) >= 2 * kInterleavedSums * builder_.width();
    int64_t copies = isLong && !pass.isCostly && !pass.reductions.empty() ? kInterleavedSums : 1;

    // The partial totals of reduction r are at r * copies and after.
    VectorBuilder::Values totals;
    for (linalg::GenericOp reduction : pass.reductions) {
      Value identity = arith::ConstantOp::create(builder_, matchAccumulation(reduction)->identity);
      totals.append(copies, builder_.spread(identity));
    }

    VectorBuilder::Span wholeRow{emitter_.space().constant(0), rowLength_, rowLength_};
    totals = builder_.vectorLoop(wholeRow, copies, totals,
                                 [&](Index column, int64_t copy, VectorBuilder::Values &partial) {
                                   VectorBuilder::Scope scope(builder_);
                                   Position inner = delinearize(column, placement_.innerSizes());
                                   emitWideValues(pass, column, inner);
                                   for (auto [number, reduction] : llvm::enumerate(pass.reductions))
                                     accumulate(reduction, inner, partial[number * copies + copy]);
                                 });

    for (auto [number, reduction] : llvm::enumerate(pass.reductions))
      finishReduction(reduction, ArrayRef(totals).slice(number * copies, copies));
  }

  void emitWideValues(const Pass &pass, Index column, ArrayRef<Index> inner) {
    for (Value value : pass.restored)
      generator_.bind(value, builder_.load(saved_[value], column));
    for (Value value : llvm::reverse(pass.saved)) {
      Value element = generator_.element(value, positionOf(value, inner));
      builder_.store(saved_[value], column, element);
      generator_.bind(value, element);
    }
    for (unsigned result : pass.results)
      emitter_.storeResult(result, positionOf(emitter_.results()[result], inner));
  }

  void accumulate(linalg::GenericOp reduction, ArrayRef<Index> inner, Value &total) {
    Accumulation accumulation = *matchAccumulation(reduction);
    Position loops = placement_.loopsAt(reduction, row_, inner);
    Value term = generator_.bodyValue(reduction, loops, accumulation.term);
    Value next = builder_.apply(accumulation.combiner, {total, term}).front();
    total =
        builder_.mask() ? arith::SelectOp::create(builder_, builder_.mask(), next, total) : next;
  }

  void finishReduction(linalg::GenericOp reduction, ArrayRef<Value> partial) {
    Operation *combiner = matchAccumulation(reduction)->combiner;
    auto combine = [&](Value left, Value right) {
      return builder_.apply(combiner, {left, right}).front();
    };

    Value total = partial.front();
    for (Value other : partial.drop_front())
      total = combine(total, other);
    for (int64_t distance = builder_.width() / 2; distance > 0; distance /= 2) {
      SmallVector<int64_t> partners = llvm::map_to_vector(
          llvm::seq(builder_.width()), [&](int64_t lane) { return lane ^ distance; });
      total = combine(total, vector::ShuffleOp::create(builder_, total, total, partners));
    }
    if (isVarying(total))
      total = vector::ExtractOp::create(builder_, total, 0);

    Value result = reduction.getResult(0);
    Value initial = generator_.element(reduction.getDpsInits().front(), positionOf(result));
    generator_.bind(result, combine(initial, total));
  }

  Position positionOf(Value placed, ArrayRef<Index> inner = {}) {
    return emitter_.positionAt(placement_, placed, row_, inner);
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  Placement placement_;
  Index rowLength_;
  Position row_;
  DenseMap<Value, Buffer> saved_;
};

} // namespace

void emitRow(Emitter &emitter) {
  RowEmitter(emitter).emit();
}

} // namespace tegula
