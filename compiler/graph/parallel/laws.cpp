#include "compiler/graph/parallel/laws.h"

#include "compiler/graph/parallel/samples.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>

using namespace mlir;

namespace tegula::parallel {
namespace {

// Guesses. The bodies in test_gpu_parallel.py that break a law do so within far fewer trials.
constexpr int kTrials = 400;
constexpr size_t kSteps = 6;

bool hasNan(ArrayRef<Sample> samples) {
  return llvm::any_of(samples, [](const Sample &sample) {
    return isa<FloatType>(sample.type) && std::isnan(sample.number.real());
  });
}

class GroupingTrials {
public:
  GroupingTrials(const Fold &fold, Grouping grouping)
      : fold_(fold), grouping_(grouping), sampler_(*fold.body) {}

  bool pass() {
    for (int trial = 0; trial < kTrials && !sampler_.hasFailed(); ++trial) {
      bool drawsNans = trial % 2 == 1;
      SmallVector<Totals> steps{{draw(fold_.starts, drawsNans), false}};
      Samples inOrder = steps.front().samples;
      while (steps.size() < kSteps) {
        Samples terms = draw(fold_.terms, drawsNans);
        steps.push_back({terms, hasNan(terms)});
        inOrder = sampler_.run(fold_.arguments(inOrder, terms));
      }
      if (!llvm::equal(inOrder, combineAsTree(steps).samples, areAlike))
        return false;
    }
    return !sampler_.hasFailed();
  }

private:
  struct Totals {
    Samples samples;
    bool isFlagged;
  };

  Samples draw(ArrayRef<Attribute> constants, bool drawsNans) {
    Samples samples;
    for (auto [constant, type] : llvm::zip(constants, fold_.body->getArgumentTypes()))
      samples.push_back(constant ? sampleOf(constant, type) : sampler_.draw(type, drawsNans));
    return samples;
  }

  Totals combineAsTree(ArrayRef<Totals> steps) {
    if (steps.size() == 1)
      return steps.front();
    size_t cut = 1 + sampler_.drawBelow(steps.size() - 1);
    Totals earlier = combineAsTree(steps.take_front(cut));
    Totals later = combineAsTree(steps.drop_front(cut));
    if (grouping_ == Grouping::RestartsAtNans && later.isFlagged)
      return later;
    if (grouping_ == Grouping::SkipsNans && (earlier.isFlagged || later.isFlagged))
      return later.isFlagged ? earlier : later;
    return {sampler_.run(fold_.arguments(earlier.samples, later.samples)), earlier.isFlagged};
  }

  const Fold &fold_;
  Grouping grouping_;
  Sampler sampler_;
};

/// Both going first and not going first must be transitive.
bool isOrder(Block &comparator, bool drawsNans) {
  Sampler sampler(comparator);
  auto goesFirst = [&](const Samples &left, const Samples &right) {
    Samples arguments;
    for (auto [one, other] : llvm::zip_equal(left, right))
      arguments.append({one, other});
    return sampler.run(arguments).front().bits.isOne();
  };

  for (int trial = 0; trial < kTrials && !sampler.hasFailed(); ++trial) {
    // Later keys count only where the earlier ones tie.
    std::array<Samples, 3> entries;
    for (unsigned number = 0; number < comparator.getNumArguments(); number += 2) {
      Type type = comparator.getArgument(number).getType();
      Sample common = sampler.draw(type, drawsNans);
      for (Samples &entry : entries)
        entry.push_back(sampler.drawBelow(2) == 0 ? common : sampler.draw(type, drawsNans));
    }
    bool first = goesFirst(entries[0], entries[1]);
    if (first == goesFirst(entries[1], entries[2]) && first != goesFirst(entries[0], entries[2]))
      return false;
  }
  return !sampler.hasFailed();
}

} // namespace

bool isPlainCombiner(Block &combiner) {
  ValueRange yielded = combiner.getTerminator()->getOperands();
  return combiner.getOperations().size() == yielded.size() + 1 &&
         llvm::all_of(llvm::seq(yielded.size()), [&](size_t number) {
           Operation *op = yielded[number].getDefiningOp();
           std::array<Value, 2> pair = {combiner.getArgument(number),
                                        combiner.getArgument(yielded.size() + number)};
           return isa_and_present<arith::AddFOp, arith::MulFOp, arith::MaximumFOp,
                                  arith::MinimumFOp, arith::AddIOp, arith::MulIOp, arith::AndIOp,
                                  arith::OrIOp, arith::XOrIOp, arith::MaxSIOp, arith::MinSIOp,
                                  arith::MaxUIOp, arith::MinUIOp, complex::AddOp, complex::MulOp>(
                      op) &&
                  (llvm::equal(op->getOperands(), pair) ||
                   llvm::equal(op->getOperands(), llvm::reverse(pair)));
         });
}

std::optional<Grouping> findGrouping(const Fold &fold) {
  for (Grouping grouping : {Grouping::Free, Grouping::RestartsAtNans, Grouping::SkipsNans})
    if (GroupingTrials(fold, grouping).pass())
      return grouping;
  return std::nullopt;
}

std::optional<Order> findOrder(Block &comparator) {
  if (!isOrder(comparator, /*drawsNans=*/false))
    return std::nullopt;
  return isOrder(comparator, /*drawsNans=*/true) ? Order::AsWritten : Order::WithNansLast;
}

} // namespace tegula::parallel
