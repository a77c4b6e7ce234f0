// A reducer needs identities, and mixes the order of its terms. Any other associative combiner
// runs as a scan, which needs neither: a reduction is the first element of a reversed scan over
// its initial value and its terms.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/parallel/laws.h"
#include "compiler/graph/parallel/parallel.h"
#include "compiler/graph/parallel/parts.h"
#include "compiler/graph/parallel/sort_updates.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/dialect/lines.h"

#include <mlir/Dialect/Complex/IR/Complex.h>

using namespace mlir;

namespace tegula {
namespace parallel {
namespace {

/// A total of 16 bits or fewer is not widened for this few steps (widen_totals.cpp), and another
/// grouping of its roundings would show.
constexpr int64_t kLongestNarrow = 128;

bool isWorthSharing(const Machine &machine, const Sizes &sizes, size_t dimension,
                    const Types &types) {
  gpu::LineFacts facts = factsOf(sizes, dimension, gpu::entryBytesOf(machine, types));
  auto isNarrow = [](Type type) {
    return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32;
  };
  return gpu::scheduleScan(machine, facts) && facts.lines != 0 &&
         (estimate(facts.length) > kLongestNarrow || llvm::none_of(types, isNarrow));
}

SmallVector<Attribute> knownElements(ValueRange tensors) {
  return llvm::map_to_vector(
      tensors, [](Value tensor) { return dyn_cast_if_present<Attribute>(uniformElement(tensor)); });
}

/// Unless the grouping is free, each side ends in a flag, as `Grouping` explains.
Values combine(Writer &writer, const Fold &fold, Grouping grouping, Values earlier, Values later) {
  if (grouping == Grouping::Free)
    return writer.call(*fold.body, fold.arguments(earlier, later));

  Term ofEarlier = writer.term(earlier.pop_back_val());
  Term ofLater = writer.term(later.pop_back_val());
  Values totals = writer.call(*fold.body, fold.arguments(earlier, later));
  if (grouping == Grouping::RestartsAtNans) {
    totals = writer.choose(ofLater, later, totals);
    return joined(totals, (ofEarlier | ofLater).value());
  }
  totals = writer.choose(ofLater, earlier, writer.choose(ofEarlier, later, totals));
  return joined(totals, (ofEarlier & ofLater).value());
}

/// `swaps` is for a scan that goes against the order of the fold.
ValueRange makeScan(Writer &writer, const Fold &fold, Grouping grouping, const Values &inputs,
                    size_t dimension, bool isReversed, bool swaps) {
  auto scan =
      tg::ScanOp::create(writer, ValueRange(inputs).getTypes(), inputs, dimension, isReversed);
  scan->setAttr(kAssociativeAttr, writer.getUnitAttr());
  Types types = elementTypesOf(inputs);
  writer.fill(scan.getCombiner(), joined(types, types), [&](ValueRange arguments) {
    Values running = arguments.take_front(types.size());
    Values next = arguments.take_back(types.size());
    return combine(writer, fold, grouping, swaps ? next : running, swaps ? running : next);
  });
  return scan.getResults().take_front(fold.terms.size());
}

void regroup(tg::ScanOp scan, const Machine &machine) {
  Writer writer(scan);
  Values inputs = scan.getInputs();
  Sizes sizes = sizesOf(writer, inputs.front());
  size_t dimension = scan.getDimension();
  Fold fold{&scan.getCombiner().front(), true, knownElements(inputs), knownElements(inputs)};
  if (isPlainCombiner(*fold.body) ||
      !isWorthSharing(machine, sizes, dimension, elementTypesOf(inputs)))
    return;
  std::optional<Grouping> grouping = findGrouping(fold);
  if (!grouping)
    return;

  auto flagOf = [&](const Terms &position) {
    Term first = scan.getReverse() ? writer.term(sizes[dimension]) - 1 : writer.number(0);
    Term isNan = writer.hasNan(writer.extract(scan.getInputs(), position));
    return Values{(isNan & (position[dimension] != first)).value()};
  };
  if (grouping != Grouping::Free)
    inputs.append(writer.generate(sizes, flagOf));
  scan->replaceAllUsesWith(
      makeScan(writer, fold, *grouping, inputs, dimension, scan.getReverse(), /*swaps=*/false));
  scan.erase();
}

/// Its reduced loops become one dimension, in the place of the last of them.
class ReductionAsScan {
public:
  explicit ReductionAsScan(linalg::GenericOp generic)
      : generic_(generic), writer_(generic), reduced_(reductionLoops(generic)),
        dimension_(reduced_.back() + 1 - reduced_.size()),
        sizes_(sizesOf(writer_, generic.getOutputs().front())) {
    for (unsigned loop : reduced_) {
      Value operand;
      unsigned dimension = 0;
      (void)generic.mapIterationSpaceDimToOperandDim(loop, operand, dimension);
      lengths_.push_back(sizesOf(writer_, operand)[dimension]);
    }
    sizes_.insert(sizes_.begin() + dimension_,
                  writer_.compute<arith::AddIOp>(writer_.product(lengths_), 1));
  }

  void run(const Machine &machine) {
    Types types = elementTypesOf(generic_.getOutputs());
    Fold fold{generic_.getBody(), false, knownElements(generic_.getOutputs()),
              knownElements(generic_.getInputs())};
    Sizes steps = with(sizes_, dimension_, writer_.product(lengths_));
    if (types != elementTypesOf(generic_.getInputs()) ||
        !isWorthSharing(machine, steps, dimension_, types))
      return;
    std::optional<Grouping> grouping = findGrouping(fold);
    if (!grouping)
      return;

    ValueRange results = makeScan(writer_, fold, *grouping, makeLines(*grouping), dimension_,
                                  /*isReversed=*/true, /*swaps=*/true);
    for (auto [old, result] : llvm::zip_equal(generic_.getResults(), results)) {
      Value first = writer_.truncate(result, dimension_, writer_.getIndexAttr(1));
      old.replaceAllUsesWith(reshapeTo(writer_, first, tensorType(old), sizesOf(writer_, old)));
    }
    generic_.erase();
  }

private:
  /// Each has an op of its own, which then has one reader and fuses into it.
  Values makeLines(Grouping grouping) {
    Values lines;
    auto addLine = [&](function_ref<Values(const Terms &)> first,
                       function_ref<Values(const Terms &)> later, bool readsMemory = true) {
      lines.append(writer_.generate(sizes_, [&](Terms position) {
        Term step = position[dimension_];
        position.erase(position.begin() + dimension_);
        auto term = [&] { return later(loopsAt(position, step - 1)); };
        auto start = [&] { return first(position); };
        return readsMemory ? writer_.branch(step > 0, term, start)
                           : writer_.choose(step > 0, term(), start());
      }));
    };
    for (unsigned number = 0; number < generic_.getNumResults(); ++number)
      addLine([&](const Terms &at) { return writer_.extract(generic_.getOutputs()[number], at); },
              [&](const Terms &loops) { return Values{termAt(number, loops)}; },
              !uniformElement(generic_.getInputs()[number]));

    auto flagOf = [&](const Terms &loops) {
      Values terms;
      for (unsigned number = 0; number < generic_.getNumResults(); ++number)
        terms.push_back(termAt(number, loops));
      return Values{writer_.hasNan(terms).value()};
    };
    if (grouping != Grouping::Free)
      addLine([&](const Terms &) { return writer_.zeros(writer_.getI1Type()); }, flagOf);
    return lines;
  }

  Terms loopsAt(Terms result, Term step) {
    for (auto [loop, index] : llvm::zip_equal(reduced_, writer_.delinearize(step, lengths_)))
      result.insert(result.begin() + loop, index);
    return result;
  }

  /// Maps have only loops and zeros.
  Value termAt(unsigned number, const Terms &loops) {
    OpOperand *input = generic_.getDpsInputOperand(number);
    if (OpFoldResult element = uniformElement(input->get()))
      return makeScalar(writer_, writer_.getLoc(), element);
    Terms position;
    for (AffineExpr index : generic_.getMatchingIndexingMap(input).getResults()) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      position.push_back(loop ? loops[loop.getPosition()] : writer_.number(0));
    }
    return writer_.extract(input->get(), position).front();
  }

  linalg::GenericOp generic_;
  Writer writer_;
  SmallVector<unsigned> reduced_;
  size_t dimension_;
  /// Of the scan, and of the reduced loops.
  Sizes sizes_;
  Sizes lengths_;
};

/// The mark may come from a user's text, so its promises are checked.
bool needsScan(linalg::GenericOp generic) {
  SmallVector<AffineMap> maps = generic.getIndexingMapsArray();
  return isReduction(generic) && !matchReducer(generic) && !generic.hasIndexSemantics() &&
         llvm::is_sorted(parallelLoops(generic)) &&
         llvm::all_equal(ArrayRef(maps).take_back(generic.getNumResults())) &&
         llvm::all_of(generic->getOperandTypes(), llvm::IsaPred<RankedTensorType>) &&
         llvm::all_of(maps, [](AffineMap map) { return map.isProjectedPermutation(true); });
}

/// Such a sum needs no wider type. One of constants is left to the CPU, where it does.
void markSums(ModuleOp module) {
  std::optional<DenseSet<Value>> constants;
  module.walk([&](tg::ScatterOp scatter) {
    Block &combiner = scatter.getCombiner().front();
    if (scatter.getNumResults() != 1 || !hasManyInOrder(scatter) || !isPlainCombiner(combiner) ||
        !isa<arith::AddFOp, complex::AddOp>(combiner.front()))
      return;
    if (!constants)
      constants = findConstantTensors(module);
    if (!constants->contains(scatter.getResult(0)))
      scatter->setAttr(kAssociativeAttr, UnitAttr::get(module.getContext()));
  });
}

} // namespace
} // namespace parallel

LogicalResult keepOrder(ModuleOp module) {
  module.walk([](Operation *op) { op->removeAttr(kMayRegroupAttr); });
  return success();
}

LogicalResult regroupSteps(ModuleOp module, const Machine &machine) {
  if (!machine.isGpu())
    return success();
  // An argmax is better off as a reducer.
  if (failed(orderTies(module)))
    return failure();
  module.walk([&](Operation *op) {
    if (!op->removeAttr(kMayRegroupAttr))
      return;
    if (auto scan = dyn_cast<tg::ScanOp>(op))
      parallel::regroup(scan, machine);
    else if (auto generic = dyn_cast<linalg::GenericOp>(op);
             generic && parallel::needsScan(generic))
      parallel::ReductionAsScan(generic).run(machine);
  });
  parallel::markSums(module);
  return success();
}

} // namespace tegula
