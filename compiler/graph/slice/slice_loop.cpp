// Writes a chain as a loop over its slices.
//
// All slices have one size, so the body is compiled once and static shapes stay static. Where that
// size does not divide the axis, the last slice starts early and computes a few elements again.
// Each output starts out empty, and the loop inserts one slice after another into it, in place.
#include "compiler/graph/slice/slice_chain.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Arith/Utils/Utils.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

using Sizes = SmallVector<OpFoldResult>;

/// Where a slice lies in a tensor whose axis is the outermost part of its dimension.
struct Window {
  Sizes whole;
  Sizes offsets;
  Sizes sizes;
  Sizes strides;
};

class LoopWriter {
public:
  LoopWriter(const Chain &chain, ChainFinder &finder)
      : chain_(chain), finder_(finder), space_(finder.tracker().space()),
        outside_(chain.cuts.back().first->getLoc(), chain.cuts.back().first->getNextNode()),
        inside_(outside_) {}

  /// Returns what replaces the outputs.
  SmallVector<Value> run(int64_t sliceCount) {
    Value steps = divideAxis(sliceCount);
    Value lastStart = create<arith::SubIOp>(outside_, valueOf(chain_.count()), valueOf(count_));
    SmallVector<Value> initial;
    for (Value output : chain_.outputs)
      initial.push_back(tensor::EmptyOp::create(outside_, expandedSizes(output, axisOf(output)),
                                                getElementTypeOrSelf(output)));

    loop_ = scf::ForOp::create(outside_, number(0), steps, number(1), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
    outside_.setInsertionPoint(loop_);
    inside_.setInsertionPointToEnd(loop_.getBody());
    start_ = create<arith::MinSIOp>(
        inside_, create<arith::MulIOp>(inside_, loop_.getInductionVar(), valueOf(count_)),
        lastStart);

    for (auto [op, cut] : chain_.cuts)
      copy(op, cut);
    SmallVector<Value> updated;
    for (auto [output, whole] : llvm::zip_equal(chain_.outputs, loop_.getRegionIterArgs()))
      updated.push_back(insert(output, whole));
    scf::YieldOp::create(inside_, updated);

    inside_.setInsertionPointAfter(loop_);
    SmallVector<Value> results;
    for (auto [output, result] : llvm::zip_equal(chain_.outputs, loop_.getResults()))
      results.push_back(reshape(result, sizesOf(inside_, output)));
    return results;
  }

  scf::ForOp loop() const { return loop_; }

private:
  template <typename Op>
  static Value create(ImplicitLocOpBuilder &builder, Value left, Value right) {
    return builder.createOrFold<Op>(left, right);
  }

  Value number(int64_t constant) { return valueOf(space_.constant(constant)); }

  /// Equal sizes become the same value, which is how kernels know them to be equal.
  Value valueOf(Index size) {
    if (auto found = values_.find(size); found != values_.end())
      return found->second;
    if (std::optional<int64_t> constant = size.constant())
      return values_[size] = arith::ConstantIndexOp::create(outside_, *constant);

    const Term &term = size.terms().front();
    Value product = number(term.coefficient);
    for (const Atom *atom : term.atoms)
      product = create<arith::MulIOp>(outside_, atom->value, product);
    return values_[size] = product;
  }

  OpFoldResult sizeFor(Index size) {
    std::optional<int64_t> constant = size.constant();
    return constant ? OpFoldResult(outside_.getIndexAttr(*constant)) : valueOf(size);
  }

  /// Settles the size of a slice, and returns the number of slices.
  Value divideAxis(int64_t sliceCount) {
    if (std::optional<int64_t> whole = chain_.count().constant()) {
      count_ = space_.constant(sliceCount);
      return number(llvm::divideCeilSigned(*whole, sliceCount));
    }

    auto divideUp = [&](Value dividend, Value divisor) {
      Value most = create<arith::SubIOp>(outside_, divisor, number(1));
      return create<arith::DivSIOp>(outside_, create<arith::AddIOp>(outside_, dividend, most),
                                    divisor);
    };
    Value whole = valueOf(chain_.count());
    Value steps = create<arith::MaxSIOp>(outside_, divideUp(whole, number(sliceCount)), number(1));
    // The minimum changes nothing, but shows the bound to memory planning.
    count_ = space_.variable(
        create<arith::MinSIOp>(outside_, divideUp(whole, steps), number(sliceCount)), true);
    return steps;
  }

  Axis axisOf(Value output) const {
    return axisOfResult(cast<OpResult>(output), chain_.cuts.lookup(output.getDefiningOp()));
  }

  Index outerOf(Value tensor, Axis axis) {
    return exactQuotient(tensorSizes(space_, tensor)[axis.dimension], axis.count * axis.inner);
  }

  /// A dimension that was dynamic stays so.
  Sizes sliceSizes(Value tensor, Axis axis) {
    Sizes sizes = sizesOf(outside_, tensor);
    Index size = outerOf(tensor, axis) * count_ * axis.inner;
    OpFoldResult &entry = sizes[axis.dimension];
    entry = isa<Value>(entry) ? valueOf(size) : sizeFor(size);
    return sizes;
  }

  /// The sizes of `tensor`, with a dimension of its own for what is outside the axis.
  Sizes expandedSizes(Value tensor, Axis axis) {
    Sizes sizes = sizesOf(outside_, tensor);
    if (Index outer = outerOf(tensor, axis); !outer.is(1)) {
      sizes[axis.dimension] = sizeFor(axis.count * axis.inner);
      sizes.insert(sizes.begin() + axis.dimension, sizeFor(outer));
    }
    return sizes;
  }

  Window windowOf(Value tensor, Axis axis) {
    Sizes whole = expandedSizes(tensor, axis);
    Window window{whole, Sizes(whole.size(), inside_.getIndexAttr(0)), whole,
                  Sizes(whole.size(), inside_.getIndexAttr(1))};
    unsigned dimension = axis.dimension + (outerOf(tensor, axis).is(1) ? 0 : 1);
    window.offsets[dimension] = create<arith::MulIOp>(inside_, start_, valueOf(axis.inner));
    window.sizes[dimension] = sizeFor(count_ * axis.inner);
    return window;
  }

  Value reshape(Value tensor, const Sizes &sizes) {
    auto [shape, dynamic] = decomposeMixedValues(sizes);
    auto type = RankedTensorType::get(shape, getElementTypeOrSelf(tensor));
    if (type == tensor.getType() && dynamic.empty())
      return tensor;
    return tg::ReshapeOp::create(inside_, type, tensor, dynamic);
  }

  Value extract(Value tensor, Axis axis) {
    Window window = windowOf(tensor, axis);
    Value whole = reshape(bring(tensor, std::nullopt), window.whole);
    return reshape(tensor::ExtractSliceOp::create(inside_, whole, window.offsets, window.sizes,
                                                  window.strides),
                   sliceSizes(tensor, axis));
  }

  Value insert(Value output, Value whole) {
    inside_.setLoc(output.getLoc());
    Window window = windowOf(output, axisOf(output));
    Value slice = reshape(bring(output, axisOf(output)), window.sizes);
    return tensor::InsertSliceOp::create(inside_, slice, reshape(whole, window.whole),
                                         window.offsets, window.sizes, window.strides);
  }

  /// The value, or a slice of it, for use in the loop.
  Value bring(Value value, OptionalAxis axis) {
    if (Value known = lookUp(value, axis))
      return known;

    Operation *op = value.getDefiningOp();
    if (finder_.isRecomputed(op) && (axis || !matchPattern(op, m_Constant()))) {
      OptionalAxis cut = axis ? cutForResult(cast<OpResult>(value), *axis) : std::nullopt;
      if (!axis || (cut && finder_.tracker().readsOf(op, *cut))) {
        copy(op, cut);
        return lookUp(value, axis);
      }
    }
    if (!axis)
      return value;
    Value slice = extract(value, *axis);
    copies_[value].emplace_back(axis, slice);
    return slice;
  }

  Value lookUp(Value value, OptionalAxis axis) {
    for (auto [knownAxis, known] : copies_[value])
      if (knownAxis == axis)
        return known;
    return nullptr;
  }

  void copy(Operation *op, OptionalAxis cut) {
    // The copy starts out reading what the op reads, so it has the same reads.
    Operation *copied = op->clone();
    OpBuilder(op).insert(copied);
    SmallVector<Read> reads = cut ? *finder_.tracker().readsOf(copied, *cut) : wholeReadsOf(copied);
    for (const Read &read : reads)
      read.use->set(bring(read.use->get(), read.axis));
    copied->moveBefore(inside_.getBlock(), inside_.getInsertionPoint());

    if (cut)
      resize(copied, op, *cut, reads);
    for (auto [result, slice] : llvm::zip_equal(op->getResults(), copied->getResults()))
      copies_[result].emplace_back(cut ? OptionalAxis(axisOfResult(result, *cut)) : std::nullopt,
                                   slice);
  }

  /// Gives the copy of `op` the sizes of a slice.
  void resize(Operation *copied, Operation *op, Axis cut, ArrayRef<Read> reads) {
    Sizes sizes;
    for (auto [result, slice] : llvm::zip_equal(op->getResults(), copied->getResults())) {
      sizes = sliceSizes(result, axisOfResult(result, cut));
      slice.setType(
          RankedTensorType::get(decomposeMixedValues(sizes).first, getElementTypeOrSelf(result)));
    }

    auto [shape, dynamic] = decomposeMixedValues(sizes);
    if (auto constant = dyn_cast<arith::ConstantOp>(copied)) {
      constant.setValueAttr(cast<DenseElementsAttr>(constant.getValue())
                                .resizeSplat(cast<ShapedType>(constant.getType())));
    } else if (auto empty = dyn_cast<tensor::EmptyOp>(copied)) {
      empty.getDynamicSizesMutable().assign(dynamic);
    } else if (auto view = dyn_cast<tg::ReshapeOp>(copied)) {
      view.getSizesMutable().assign(dynamic);
    } else if (auto slice = dyn_cast<tensor::ExtractSliceOp>(copied)) {
      slice.setStaticSizes(shape);
      slice.getSizesMutable().assign(dynamic);
    } else if (auto update = dyn_cast<tensor::InsertSliceOp>(copied)) {
      std::tie(shape, dynamic) = decomposeMixedValues(sizesOf(outside_, update.getSource()));
      update.setStaticSizes(shape);
      update.getSizesMutable().assign(dynamic);
    } else if (isa<linalg::GenericOp>(copied)) {
      shiftIndices(copied, cut, loopSizes(space_, op)[cut.dimension], reads);
    }
  }

  /// The body still sees its index in the whole, except where it extracts from a slice.
  void shiftIndices(Operation *generic, Axis cut, Index loopSize, ArrayRef<Read> reads) {
    DenseSet<OpOperand *> local;
    for (const Read &read : reads)
      if (auto extract = dyn_cast<tensor::ExtractOp>(read.use->getOwner()); extract && read.axis)
        local.insert(&extract.getIndicesMutable()[read.axis->dimension]);

    generic->walk([&](linalg::IndexOp index) {
      SmallVector<OpOperand *> uses(llvm::make_pointer_range(index->getUses()));
      llvm::erase_if(uses, [&](OpOperand *use) { return local.contains(use); });
      if (index.getDim() != cut.dimension || uses.empty())
        return;

      ImplicitLocOpBuilder body(index.getLoc(), index->getNextNode());
      Value whole = create<arith::AddIOp>(body, index,
                                          create<arith::MulIOp>(body, start_, valueOf(cut.inner)));
      if (loopSize != cut.count * cut.inner) {
        Value run = valueOf(count_ * cut.inner);
        Value gap = create<arith::SubIOp>(body, valueOf(cut.count * cut.inner), run);
        Value outer = create<arith::DivUIOp>(body, index, run);
        whole = create<arith::AddIOp>(body, whole, create<arith::MulIOp>(body, outer, gap));
      }
      for (OpOperand *use : uses)
        use->set(whole);
    });
  }

  const Chain &chain_;
  ChainFinder &finder_;
  IndexSpace &space_;
  scf::ForOp loop_;
  /// Before the loop, and in it.
  ImplicitLocOpBuilder outside_;
  ImplicitLocOpBuilder inside_;
  /// How much of the axis a slice has, and where it starts.
  Index count_;
  Value start_;
  std::map<Index, Value> values_;
  DenseMap<Value, SmallVector<std::pair<OptionalAxis, Value>, 1>> copies_;
};

} // namespace

scf::ForOp sliceChain(const Chain &chain, int64_t sliceCount, ChainFinder &finder,
                      function_ref<void(Operation *)> willErase) {
  SmallVector<Operation *> oldOps(llvm::make_pointer_range(finder.block()));
  llvm::SetVector<Operation *> dependents = dependentsWithin(chain.cuts);
  Operation *following = chain.cuts.back().first->getNextNode();

  LoopWriter writer(chain, finder);
  SmallVector<Value> results = writer.run(sliceCount);
  for (auto [output, result] : llvm::zip_equal(chain.outputs, results))
    Value(output).replaceAllUsesWith(result);
  for (Operation *dependent : dependents)
    dependent->moveBefore(following);

  for (Operation *op : llvm::reverse(oldOps)) {
    if (!op->use_empty() || !(chain.cuts.contains(op) || finder.isRecomputed(op)))
      continue;
    willErase(op);
    op->erase();
  }
  return writer.loop();
}

} // namespace tegula
