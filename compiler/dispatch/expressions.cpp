#include "compiler/dispatch/expressions.h"

#include "compiler/dispatch/kernel_kinds.h"
#include "compiler/dispatch/seams.h"
#include "compiler/dispatch/walks.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/placement.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/analysis/stages.h"
#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>
#include <mlir/Transforms/RegionUtils.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

/// A mask made from iotas takes about this many ops, and is cheaper to compute than to load.
constexpr int64_t kLargestGeneratedOps = 8;
/// With a position that is read from a tensor, a window takes about this many.
constexpr int64_t kLargestMaskOps = 16;

/// A concatenation of concatenations stops growing at this many parts. LLVM's time grows with the
/// square of their number: 400 in one kernel took 2 s.
constexpr int64_t kMostParts = 64;

/// An expression, by its number, and the loops of an op at which it reads that op.
using Read = std::pair<size_t, Position>;
/// For each read: whether it comes back to the same elements, as a broadcast does.
using Reads = std::map<Read, bool>;

bool isConcatenation(Operation *op) {
  int64_t parts = 0;
  op->walk([&](tensor::ExtractOp part) { parts += isa<scf::IfOp>(part->getParentOp()) ? 1 : 0; });
  return parts > 1;
}

bool repeatsElements(OpOperand &operand, ArrayRef<Index> loopSizes) {
  auto generic = dyn_cast<linalg::GenericOp>(operand.getOwner());
  if (!generic)
    return false;

  AffineMap map = generic.getMatchingIndexingMap(&operand);
  // The copies of an unrolled loop share what they read.
  auto unrolled = generic->getAttrOfType<DenseI64ArrayAttr>(kUnrolledAttr);
  size_t moving = 0;
  for (auto [loop, size] : llvm::enumerate(loopSizes)) {
    if (size.is(1))
      continue;
    if (map.isFunctionOfDim(loop))
      ++moving;
    else if (!unrolled || !llvm::is_contained(unrolled.asArrayRef(), static_cast<int64_t>(loop)))
      return true;
  }
  // More loops than dimensions make a window.
  return moving > static_cast<size_t>(llvm::count_if(generic.getShape(&operand),
                                                     [](int64_t size) { return size != 1; }));
}

bool isTranspose(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic || generic.getNumDpsInputs() != 1 || isDecoder(op))
    return false;
  OpOperand *input = generic.getDpsInputOperand(0);
  AffineMap map = generic.getMatchingIndexingMap(input);
  SmallVector<int64_t> order;
  for (auto [dimension, size] : llvm::enumerate(generic.getShape(input)))
    if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(dimension)); loop && size != 1)
      order.push_back(loop.getPosition());
  return !llvm::is_sorted(order);
}

bool isMaskWork(Operation *op) {
  return isa<arith::ConstantOp, arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp,
             arith::MaxSIOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::CmpIOp,
             arith::SelectOp, arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp, arith::TruncFOp,
             math::AbsIOp, linalg::IndexOp, linalg::YieldOp>(op);
}

class ExpressionFinder {
public:
  ExpressionFinder(Block &block, const FusionOptions &options) : block_(block), options_(options) {}

  BlockExpressions run() {
    for (Operation &op : block_) {
      countGeneratedOps(&op);
      if (options_.computesMasks)
        countMaskOps(&op);
    }
    for (Operation &op : llvm::reverse(block_))
      visit(&op);

    std::ranges::reverse(found_.expressions);
    for (Expression &expression : found_.expressions)
      std::ranges::reverse(expression.ops);
    return std::move(found_);
  }

private:
  /// Notes the small expressions that read no memory at all.
  void countGeneratedOps(Operation *op) {
    if (SplatElementsAttr splat; matchPattern(op, m_Constant(&splat)))
      generatedOps_[op] = 0;
    if (!hasIndexMaps(op) || isReduction(op) || costOf(op) == Cost::Costly)
      return;

    int64_t count = costOf(op) == Cost::Free ? 0 : 1;
    for (OpOperand *operand : mappedOperands(op))
      count += generatedOps_.lookup_or(operand->get().getDefiningOp(), kLargestGeneratedOps + 1);
    if (count <= kLargestGeneratedOps)
      generatedOps_[op] = count;
  }

  /// The same for expressions of integers that read only tensors which they broadcast, and for a
  /// choice between constants by such.
  void countMaskOps(Operation *op) {
    if (!hasIndexMaps(op) || isReduction(op))
      return;
    bool isFree = costOf(op) == Cost::Free;
    if (!isFree && anyOpIn(op, [&](Operation *inner) { return inner != op && !isMaskWork(inner); }))
      return;

    int64_t count = isFree ? 0 : 1;
    Position sizes = loopSizes(space_, op);
    for (OpOperand *operand : mappedOperands(op)) {
      bool isSmall = repeatsElements(*operand, sizes) &&
                     tensorType(operand->get()).getElementType().isIntOrIndex();
      count +=
          maskOps_.lookup_or(operand->get().getDefiningOp(), isSmall ? 1 : kLargestMaskOps + 1);
    }
    if (count <= kLargestMaskOps)
      maskOps_[op] = count;
  }

  /// A product would compute it once for each of its blocks.
  bool isMaskFor(Operation *op, const Reads &reads) const {
    return maskOps_.contains(op) &&
           llvm::none_of(llvm::make_first_range(reads), [&](const Read &read) {
             return kindOfSeed(found_.expressions[read.first].root) == KernelKind::Contraction;
           });
  }

  void visit(Operation *op) {
    Reads reads = std::move(reads_[op]);
    bool isStored = stored_.contains(op);
    if (turnsSeams(op))
      store(op->getOperand(0));
    if (isa<tensor::EmptyOp>(op)) {
      for (const auto &[read, repeats] : reads)
        addTo(read.first, op);
    } else if (auto reshape = dyn_cast<tg::ReshapeOp>(op)) {
      inlineInto(reads, op);
      if (isStored) {
        found_.hostReshapes.insert(op);
        store(reshape.getSource());
      }
    } else if (!kindOfSeed(op)) {
      forEachInput(op, [&](Value input) { store(input); });
    } else if (!isStored && canInline(op, reads)) {
      inlineInto(reads, op);
    } else if (!isStored && canStage(op, reads)) {
      stageIn(reads.begin()->first.first, op);
    } else {
      startExpression(op);
    }
  }

  void store(Value value) { stored_.insert(value.getDefiningOp()); }

  bool canInline(Operation *op, const Reads &reads) {
    if (reads.empty())
      return true;
    if (!hasIndexMaps(op) || isReduction(op) || hasScalarLoops(op) || op->hasAttr(kUnrolledAttr) ||
        op->hasAttr(kStoredAttr))
      return false;

    if (!options_.fuses && costOf(op) != Cost::Free)
      return false;

    bool isFree = costOf(op) == Cost::Free || generatedOps_.contains(op) || isMaskFor(op, reads) ||
                  (isPadding(op) && areWindows(reads));
    if (!isFree && (reads.size() > 1 || reads.begin()->second))
      return false;
    return llvm::all_of(llvm::make_first_range(reads), [&](const Read &read) {
      if (!isFree && isLongWalk(found_.expressions[read.first].root) && !isShortWork(op))
        return false;
      // Free ops get some slack, so that a long expression ends at an op that is worth storing.
      size_t limit = isFree ? kMostOpsInKernel : kMostOpsInKernel * 3 / 4;
      return evaluations_[read.first] < limit && !breaksDepth(op, read) &&
             (extracts_[read.first] < kMostParts || !isConcatenation(op)) &&
             (isFree || !extracts_[read.first] || fitsWhole(op, limit - evaluations_[read.first]));
    });
  }

  bool canStage(Operation *op, const Reads &reads) const {
    size_t reader = reads.begin()->first.first;
    return options_.fuses && options_.joinsStages && staysInScratch(op) &&
           reads.rbegin()->first.first == reader &&
           found_.expressions[reader].root->hasAttr(kStageAttr);
  }

  /// A stage has loops of its own in its reader's kernel, and so the room of a root.
  void stageIn(size_t expression, Operation *stage) {
    addTo(expression, stage);
    evaluations_[expression] = 1;
    readOperands(stage, {expression, space_.counters(loopSizes(space_, stage))}, false);
  }

  /// Whether `last` and the ops that could be inlined behind it are at most `room`.
  ///
  /// A cut through a chain leaves several tensors in memory, unless the reader then joins the
  /// kernel that makes them. Padding and concatenation never do, so they take all of a chain or
  /// none of it.
  bool fitsWhole(Operation *last, size_t room) const {
    llvm::SetVector<Operation *> chain;
    chain.insert(last);
    for (size_t next = 0; next < chain.size() && chain.size() <= room; ++next)
      for (OpOperand *operand : mappedOperands(chain[next]))
        if (Operation *op = operand->get().getDefiningOp();
            isInlinable(operand->get()) && hasIndexMaps(op) && !isReduction(op))
          chain.insert(op);
    return chain.size() <= room;
  }

  /// Whether the reads are those of windows in plain loops or of rows, where a test of the bounds
  /// costs less than a padded copy.
  bool areWindows(const Reads &reads) {
    return llvm::all_of(llvm::make_first_range(reads), [&](const Read &read) {
      Operation *root = found_.expressions[read.first].root;
      return kindOfSeed(root) != KernelKind::Contraction &&
             (isReduction(root) || root->hasAttr(kUnrolledAttr));
    });
  }

  /// A matmul reads its depth in even steps. Where a transpose spoils that, it is better written
  /// out by the kernel that computes it.
  bool breaksDepth(Operation *op, const Read &read) {
    return isTranspose(op) && llvm::any_of(depthLoops_[read.first], [&](Index depth) {
             return llvm::any_of(read.second, [&](Index loop) { return !loop.strideAlong(depth); });
           });
  }

  void addTo(size_t expression, Operation *op) {
    SmallVector<Operation *> &ops = found_.expressions[expression].ops;
    if (ops.empty() || ops.back() != op)
      ops.push_back(op);
  }

  void inlineInto(const Reads &reads, Operation *op) {
    for (const auto &[read, repeats] : reads) {
      addTo(read.first, op);
      ++evaluations_[read.first];
      readOperands(op, read, repeats);
    }
  }

  void startExpression(Operation *root) {
    size_t expression = found_.expressions.size();
    found_.expressions.push_back({root, {root}});
    evaluations_.push_back(1);
    depthLoops_.emplace_back();
    extracts_.push_back(0);

    if (hasIndexMaps(root)) {
      Position loops = space_.counters(loopSizes(space_, root));
      if (kindOfSeed(root) == KernelKind::Contraction)
        depthLoops_.back() = pick(loops, reductionLoops(cast<linalg::GenericOp>(root)));
      readOperands(root, {expression, loops}, false);
      return;
    }

    // What overwrites a tensor in place must not read that tensor as it goes.
    MutableArrayRef<OpOperand> updated = updatedOperands(root);
    bool mayReadTarget = llvm::any_of(updated, [&](OpOperand &use) { return mayReadAgain(use); });
    for (OpOperand &operand : root->getOpOperands()) {
      bool isTarget = &operand >= updated.begin() && &operand < updated.end();
      if (isTarget || mayReadTarget)
        store(operand.get());
      if (!isTarget)
        readAnywhere(operand.get(), expression, false);
    }
    readExtracts(root, expression, false);
  }

  /// Whether the other operands of the op of `use` could read its tensor, or an earlier state of
  /// that, if they were inlined.
  bool mayReadAgain(OpOperand &use) const {
    llvm::SetVector<Value> sources;
    for (OpOperand &other : use.getOwner()->getOpOperands())
      if (&other != &use)
        sources.insert(other.get());
    for (size_t next = 0; next < sources.size() && !use.get().hasOneUse(); ++next) {
      Operation *op = sources[next].getDefiningOp();
      // An earlier state has a second use, in the update that it went into.
      bool isOnlyOperand =
          sources[next].hasOneUse() && *sources[next].user_begin() == use.getOwner();
      if ((!isOnlyOperand && sources[next].getType() == withoutReshapes(use.get()).getType()) ||
          next > kMostOpsInKernel)
        return true;
      if (isInlinable(sources[next]) && hasIndexMaps(op) && !isReduction(op) &&
          !op->hasAttr(kStoredAttr))
        forEachInput(op, [&](Value input) { sources.insert(input); });
    }
    return false;
  }

  void readOperands(Operation *op, const Read &read, bool repeats) {
    Position sizes = loopSizes(space_, op);
    for (OpOperand *operand : mappedOperands(op))
      if (isInlinable(operand->get()))
        readAt(operand->get(), read.first, operandPosition(space_, *operand, read.second),
               repeats || repeatsElements(*operand, sizes));
    for (Value operand : op->getOperands())
      if (operand.getDefiningOp<tensor::EmptyOp>())
        reads_[operand.getDefiningOp()][{read.first, {}}] = false;
    readExtracts(op, read.first, repeats);
  }

  /// The extracts of a concatenation or of padding, under their branches, read each element once. A
  /// gather may read one many times.
  void readExtracts(Operation *op, size_t expression, bool repeats) {
    op->walk([&](tensor::ExtractOp extract) {
      bool readsOnce =
          isa<scf::IfOp>(extract->getParentOp()) && !isReduction(op) && !hasScalarLoops(op);
      extracts_[expression] += readsOnce ? 1 : 0;
      readAnywhere(extract.getTensor(), expression, repeats || !readsOnce);
    });
  }

  bool isInlinable(Value value) const {
    Operation *op = value.getDefiningOp();
    return op && op->getBlock() == &block_ &&
           (kindOfSeed(op) || isa<tg::ReshapeOp, tensor::EmptyOp>(op));
  }

  void readAnywhere(Value value, size_t expression, bool repeats) {
    if (isInlinable(value))
      readAt(value, expression, space_.counters(tensorSizes(space_, value)), repeats);
  }

  void readAt(Value tensor, size_t expression, ArrayRef<Index> position, bool repeats) {
    Position loops = loopsOfResult(cast<OpResult>(tensor), position);
    llvm::replace(loops, Index(), space_.constant(0));
    reads_[tensor.getDefiningOp()][{expression, loops}] |= repeats;
  }

  Block &block_;
  FusionOptions options_;
  IndexSpace space_;
  BlockExpressions found_;
  DenseMap<Operation *, int64_t> generatedOps_;
  DenseMap<Operation *, int64_t> maskOps_;
  DenseMap<Operation *, Reads> reads_;
  /// The ops whose results must be in memory.
  llvm::DenseSet<Operation *> stored_;
  // For each expression:
  std::vector<size_t> evaluations_;
  std::vector<Position> depthLoops_;
  /// How many tensors it pads or concatenates.
  std::vector<int64_t> extracts_;
};

} // namespace

BlockExpressions findExpressions(Block &block, const FusionOptions &options) {
  return ExpressionFinder(block, options).run();
}

void forEachInput(Operation *op, function_ref<void(Value)> visit) {
  for (Value operand : op->getOperands())
    visit(operand);
  visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) { visit(use->get()); });
}

} // namespace tegula
