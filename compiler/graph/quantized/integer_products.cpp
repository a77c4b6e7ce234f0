// Multiplies quantized tensors as the bytes that they are.
//
// Scales and zero points that stay the same throughout a sum can wait until it is done:
//
//     sum (a - y) s (b - z) t  =  s t (sum a b  -  y sum (b - z)  -  z sum a)
//
// The first sum takes a dot-product instruction. The second is a constant if b is the weights, and
// the third is absent if those have no zero point. Integers wrap, so all this is exact.
//
// An instruction may want one factor signed and the other not. To flip the top bit of a byte is to
// move it by 128, which only changes the zero point.
#include "compiler/graph/quantized/integer_products.h"

#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/quantized/linear_forms.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/index/views.h"
#include "compiler/schedule/cpu/product.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

/// No sum of so many products of differences of bytes leaves an i32.
constexpr int64_t kDeepestExactSum = INT32_MAX / (255 * 255);
/// With fewer rows, summing a matrix that is no constant takes longer than a flip saves. A guess.
constexpr int64_t kFewestRowsToFlipFor = 32;
/// Products in batches with a side of at most this are taken for attention, which is fused only in
/// floats.
constexpr int64_t kLargestHead = 256;

FactorType typeOf(bool isUnsigned) {
  return isUnsigned ? FactorType::Unsigned8 : FactorType::Signed8;
}

/// How many steps of depth the best instruction takes at once.
int64_t bytesAtOnce(const Machine &machine, bool isLeftUnsigned, bool isRightUnsigned) {
  constexpr int64_t kAnyDivisor = 32;
  std::optional<cpu::Dot> dot =
      cpu::chooseDot(machine, {{typeOf(isLeftUnsigned), FactorType::Signed16},
                               {typeOf(isRightUnsigned), FactorType::Signed16},
                               std::nullopt,
                               kAnyDivisor});
  return dot ? dot->instruction().steps() : 1;
}

bool looksLikeAttention(linalg::GenericOp product) {
  std::optional<Contraction> contraction = matchContraction(product);
  auto isHead = [&](ArrayRef<unsigned> loops) {
    return staticExtent(product, loops).value_or(INT64_MAX) <= kLargestHead;
  };
  return contraction && staticExtent(product, contraction->batchLoops) != 1 &&
         (isHead(contraction->depthLoops) || isHead(contraction->columns.loops));
}

class IntegerProduct {
public:
  /// The weights, if there are any, come second.
  IntegerProduct(linalg::GenericOp product, const std::array<Factor, 2> &factors)
      : product_(product), factors_(factors), builder_(product.getLoc(), OpBuilder(product)),
        i32_(builder_.getI32Type()) {}

  bool findCodes() {
    for (auto [side, factor] : llvm::zip_equal(sides_, factors_)) {
      std::optional<Quantized> found = findQuantized(builder_, factor);
      if (!found || !isSteady(*found, factor))
        return false;
      side = *found;
    }
    return true;
  }

  void suit(const Machine &machine, bool hasWeights) {
    std::optional<Contraction> contraction = matchContraction(product_);
    if (!contraction)
      return;
    auto &[left, right] = sides_;
    if (hasWeights && right.isUnsigned && right.zero)
      flip(right);

    bool isWorthIt =
        hasWeights || left.zero ||
        staticExtent(product_, contraction->rows.loops).value_or(INT64_MAX) >= kFewestRowsToFlipFor;
    if (isWorthIt && bytesAtOnce(machine, !left.isUnsigned, right.isUnsigned) >
                         bytesAtOnce(machine, left.isUnsigned, right.isUnsigned))
      flip(left);
  }

  void replace() {
    Value old = product_.getResult(0);
    bool isInteger = tensorType(old).getElementType() == i32_;
    Value sums =
        multiplyCodes(isInteger ? product_.getOutputs().front() : zeros(sizesOf(builder_, old)));
    if (sides_[0].zero)
      sums = subtract(sums, 0, sumAlongDepth(1, widened(sides_[1], sides_[1].zero)));
    if (sides_[1].zero)
      sums = subtract(sums, 1, sumAlongDepth(0, widened(sides_[0], nullptr)));
    old.replaceAllUsesWith(castTo(builder_, isInteger ? sums : rescale(sums), tensorType(old)));
  }

private:
  void flip(Quantized &side) {
    auto flipped = [&](Value bytes) {
      return combine(builder_, bytes, builder_.getI8Type(),
                     [](Terms x) { return x[0] ^ INT8_MIN; });
    };
    int64_t rank = tensorType(side.codes).getRank();
    auto known = dyn_cast_if_present<IntegerAttr>(side.zero ? numberIn(side.zero)
                                                            : builder_.getI8IntegerAttr(0));
    if (!known)
      side.zero = flipped(side.zero);
    else if (auto zero = static_cast<int8_t>(known.getInt() ^ INT8_MIN); zero != 0)
      side.zero = sharedByAll(builder_, builder_.getI8IntegerAttr(zero), rank);
    else
      side.zero = nullptr;
    side.codes = flipped(side.codes);
    side.isUnsigned = !side.isUnsigned;
  }

  Value zeros(ArrayRef<OpFoldResult> sizes) {
    return makeUniform(builder_, builder_.getLoc(), tightType(sizes, i32_), sizes,
                       builder_.getI32IntegerAttr(0));
  }

  AffineMap mapOf(size_t side) { return product_.getMatchingIndexingMap(factors_[side].operand); }

  /// A reduction with the loops of the product.
  Value sum(ValueRange inputs, SmallVector<AffineMap> maps, Value start,
            function_ref<Term(Term, Term)> termOf) {
    maps.push_back(product_.getIndexingMapsArray().back());
    auto body = [&](OpBuilder &, Location, ValueRange x) {
      Term total(builder_, x.back());
      linalg::YieldOp::create(builder_,
                              (total + termOf(total.with(x[0]), total.with(x[1]))).value());
    };
    return linalg::GenericOp::create(builder_, start.getType(), inputs, start, maps,
                                     product_.getIteratorTypesArray(), body)
        .getResult(0);
  }

  Value multiplyCodes(Value start) {
    return sum({sides_[0].codes, sides_[1].codes}, {mapOf(0), mapOf(1)}, start,
               [&](Term a, Term b) {
                 Term left = widenByte(a, sides_[0].isUnsigned, i32_);
                 return left * widenByte(b, sides_[1].isUnsigned, i32_);
               });
  }

  /// The codes less `zero`, which may be null.
  Value widened(const Quantized &side, Value zero) {
    SmallVector<Value> inputs{side.codes};
    if (zero)
      inputs.push_back(zero);
    return combine(builder_, inputs, i32_, [&](Terms x) {
      Term code = widenByte(x[0], side.isUnsigned, i32_);
      return zero ? code - widenByte(x[1], side.isUnsigned, i32_) : code;
    });
  }

  /// The result is shared along the loops that only the other side has.
  Value sumAlongDepth(size_t side, Value tensor) {
    SmallVector<OpFoldResult> sizes = sizesOf(builder_, product_.getResult(0));
    for (auto [size, loop] : llvm::zip_equal(sizes, parallelLoops(product_)))
      if (!mapOf(side).isFunctionOfDim(loop))
        size = builder_.getIndexAttr(1);

    // A window gets its size from a tensor that is never read.
    SmallVector<OpFoldResult> depth;
    SmallVector<AffineExpr> depthLoops;
    for (unsigned loop : reductionLoops(product_)) {
      Value operand;
      unsigned dimension = 0;
      (void)product_.mapIterationSpaceDimToOperandDim(loop, operand, dimension);
      depth.push_back(sizesOf(builder_, operand)[dimension]);
      depthLoops.push_back(builder_.getAffineDimExpr(loop));
    }
    Value window = makeEmpty(builder_, builder_.getLoc(), tightType(depth, i32_), depth);
    AffineMap ofWindow =
        AffineMap::get(product_.getNumLoops(), 0, depthLoops, builder_.getContext());
    return sum({tensor, window}, {mapOf(side), ofWindow}, zeros(sizes),
               [](Term element, Term) { return element; });
  }

  /// From the operand of `side` to the product's result.
  Value shareWithResult(size_t side, Value shared) {
    AffineMap loops =
        inverseAndBroadcastProjectedPermutation(product_.getIndexingMapsArray().back());
    return shareThrough(builder_, shared, mapOf(side).compose(loops));
  }

  /// Takes off the zero point of `side` times `totals`.
  Value subtract(Value sums, size_t side, Value totals) {
    Value excess =
        combine(builder_, {totals, shareWithResult(side, sides_[side].zero)}, i32_,
                [&](Terms x) { return x[0] * widenByte(x[1], sides_[side].isUnsigned, i32_); });
    return combine(builder_, {sums, excess}, i32_, [](Terms x) { return x[0] - x[1]; });
  }

  /// The smaller scale comes first, so that nothing overflows on the way to a result in range.
  Value rescale(Value sums) {
    Type f32 = builder_.getF32Type();
    SmallVector<Value> scales;
    for (size_t side : {0, 1})
      if (Value scale = sides_[side].scale)
        scales.push_back(combine(builder_, shareWithResult(side, scale), f32,
                                 [&](Terms x) { return convert(x[0], f32); }));
    if (scales.size() == 2) {
      auto pick = [&](size_t first) {
        return combine(builder_, scales, f32, [&](Terms x) {
          return select(abs(x[0]) < abs(x[1]), x[first], x[1 - first]);
        });
      };
      scales = {pick(0), pick(1)};
    }

    Value real = combine(builder_, sums, f32, [&](Terms x) {
      Term sum = convert(x[0], f32);
      sum.value().getDefiningOp()->setAttr(kInexactAttr, builder_.getUnitAttr());
      return sum;
    });
    for (Value scale : scales)
      real = combine(builder_, {real, scale}, f32, [](Terms x) { return x[0] * x[1]; });
    return real;
  }

  linalg::GenericOp product_;
  std::array<Factor, 2> factors_;
  std::array<Quantized, 2> sides_;
  Builder builder_;
  Type i32_;
};

void multiplyAsIntegers(linalg::GenericOp generic, const llvm::DenseSet<Value> &constants,
                        const Machine &machine) {
  std::optional<std::array<Factor, 2>> factors = factorsOf(generic);
  if (!factors)
    return;
  auto &[left, right] = *factors;
  std::optional<Contraction> contraction = matchContraction(generic);
  if (constants.contains(left.operand->get()) ||
      (!constants.contains(right.operand->get()) && contraction &&
       contraction->columns.operand == left.operand))
    std::swap(left, right);

  bool hasWeights = constants.contains(right.operand->get());
  if (left.element.getType().isF32() && !(multipliesBytes(machine) && canSumAsIntegers(generic) &&
                                          (hasWeights || !looksLikeAttention(generic))))
    return;
  IntegerProduct product(generic, *factors);
  if (!product.findCodes())
    return;
  product.suit(machine, hasWeights);
  product.replace();
}

/// Lets activations with one scale stay bytes for their other readers too, such as a pooling. So
/// does a matrix with any scales that products read as their columns, as they do a cache.
void dequantizeInReaders(linalg::GenericOp generic) {
  Value real = generic.getResult(0);
  Value yielded = yieldedFor(real);
  if (!yielded || !yielded.getDefiningOp<arith::MulFOp>())
    return;
  Builder builder(generic.getLoc(), OpBuilder(generic));
  std::optional<Quantized> found = findQuantized(builder, real);
  auto isSingle = [](Value shared) { return !shared || numberIn(shared); };
  auto isColumns = [](OpOperand &use) {
    auto reader = dyn_cast<linalg::GenericOp>(use.getOwner());
    std::optional<Contraction> contraction = reader ? matchContraction(reader) : std::nullopt;
    return contraction && contraction->columns.operand == &use;
  };
  if (!found || !((isSingle(found->scale) && isSingle(found->zero)) ||
                  llvm::all_of(real.getUses(), isColumns)))
    return;
  Value widened = dequantize(builder, *found);
  widened.getDefiningOp()->setAttr(kWideningAttr, builder.getUnitAttr());
  real.replaceAllUsesWith(castTo(builder, widened, tensorType(real)));
}

} // namespace

bool multipliesBytes(const Machine &machine) {
  return machine.hasTensorCores || bytesAtOnce(machine, false, false) > 1;
}

bool canSumAsIntegers(linalg::GenericOp product) {
  auto start = dyn_cast_if_present<FloatAttr>(numberIn(product.getOutputs().front()));
  return start && start.getValue().isZero() &&
         staticExtent(product, reductionLoops(product)).value_or(INT64_MAX) <= kDeepestExactSum;
}

} // namespace tegula::quantized

namespace tegula {

LogicalResult useIntegers(ModuleOp module, const Machine &machine) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<linalg::GenericOp> generics;
  module.walk([&](linalg::GenericOp generic) {
    if (!generic->use_empty() && !constants.contains(generic.getResult(0)))
      generics.push_back(generic);
  });
  for (linalg::GenericOp generic : generics)
    quantized::multiplyAsIntegers(generic, constants, machine);
  llvm::for_each(generics, quantized::poolCodes);
  llvm::for_each(generics, quantized::dequantizeInReaders);
  return success();
}

} // namespace tegula
