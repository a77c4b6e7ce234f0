#include "compiler/import/builder/known_values.h"

#include "compiler/import/builder/conversion.h"
#include "compiler/import/builder/known_sizes.h"
#include "compiler/ir/dialect/ops.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>
#include <mlir/IR/Matchers.h>

#include <complex>
#include <limits>

using namespace mlir;

namespace tegula::building {
namespace {

// Past these an element is read from its tensor, which is as right.
constexpr int kMostSteps = 20'000;
constexpr int kDeepestSearch = 400;
constexpr int64_t kLongestReduction = 256;

/// A constant; or a value of host code, an index or a boolean; or null for what is not known.
using Known = OpFoldResult;

/// One iteration of a loop nest.
struct Iteration {
  linalg::GenericOp nest;
  Dimensions loops;
  SmallVector<Known> running;
  DenseMap<Value, Known> values = DenseMap<Value, Known>();
};

Attribute constantIn(Known known) {
  return dyn_cast_if_present<Attribute>(known);
}

class Evaluator {
public:
  explicit Evaluator(GraphBuilder &builder, bool hasOnlySizes = false)
      : builder_(builder), hasOnlySizes_(hasOnlySizes) {}

  Known element(Value tensor, int64_t number) {
    auto type = cast<RankedTensorType>(tensor.getType());
    if (!type.hasStaticShape() || number < 0 || number >= type.getNumElements())
      return nullptr;
    if (auto known = elements_.find({tensor, number}); known != elements_.end())
      return known->second;
    Known known = lookInto(tensor, number);

    // The host reads an argument as cheaply as a kernel would.
    Type integer = type.getElementType();
    if (!known && (hasOnlySizes_ ? integer.isInteger(64) || integer.isInteger(32)
                                 : integer.isInteger(64) && isa<BlockArgument>(tensor)))
      known = read(tensorOf(builder_, tensor, integer), number).value();
    return elements_[{tensor, number}] = known;
  }

  /// Any element of integers, which is read when the program runs if it is not known now.
  Size integer(Tensor tensor, int64_t number) {
    if (!hasKind(tensor.element, kSigned) || bitWidth(tensor.element) < 32)
      tensor = map(builder_, tensor, [&](Scalar element) {
        return convert(builder_.scalar(toIndex(element)), builder_.getI64Type());
      });
    std::optional<Size> known = indexIn(element(tensor.value, number));
    return known ? *known : builder_.resolve(read(tensor, number));
  }

  /// As in Size, the lowest integer is left out.
  std::optional<Size> indexIn(Known known) {
    if (auto integer = dyn_cast_if_present<IntegerAttr>(constantIn(known)))
      return std::max(integer.getValue().getSExtValue(), -std::numeric_limits<int64_t>::max());
    auto value = dyn_cast_if_present<Value>(known);
    if (value && value.getType().isIndex())
      return builder_.resolve(Size(builder_, value));
    return std::nullopt;
  }

  std::optional<Scalar> truthIn(Known known) {
    if (auto constant = dyn_cast_if_present<BoolAttr>(constantIn(known)))
      return builder_.boolean(constant.getValue());
    auto value = dyn_cast_if_present<Value>(known);
    if (value && value.getType().isInteger(1))
      return builder_.scalar(value);
    return std::nullopt;
  }

private:
  Size read(const Tensor &tensor, int64_t number) {
    Attribute key = builder_.getIndexAttr(number);
    return builder_.once({tensor.value.getImpl(), key.getAsOpaquePointer(), nullptr}, [&] {
      return toIndex(extract(builder_, tensor, building::delinearize(number, tensor.shape)));
    });
  }

  Known knownAs(Type type, Size index) {
    return index.isConstant() ? Known(builder_.getIntegerAttr(type, index.constant()))
                              : Known(index.value());
  }

  Known knownAs(Scalar truth) {
    std::optional<bool> constant = truth.truth();
    return constant ? Known(builder_.getBoolAttr(*constant)) : Known(truth.value);
  }

  Known element(Value tensor, ArrayRef<int64_t> position) {
    int64_t number = 0;
    for (auto [index, size] : llvm::zip(position, cast<ShapedType>(tensor.getType()).getShape())) {
      if (index < 0 || index >= size)
        return nullptr;
      number = (number * size) + index;
    }
    return element(tensor, number);
  }

  Known lookInto(Value tensor, int64_t number) {
    llvm::SaveAndRestore nesting(depth_, depth_ + 1);
    if (++steps_ > kMostSteps || depth_ > kDeepestSearch)
      return nullptr;

    auto type = cast<RankedTensorType>(tensor.getType());
    Dimensions position = mlir::delinearize(number, computeSuffixProduct(type.getShape()));
    if (DenseElementsAttr constant; matchPattern(tensor, m_Constant(&constant)))
      return constant.getValues<Attribute>()[number];
    if (auto view = tensor.getDefiningOp<tg::ReshapeOp>())
      return element(view.getSource(), number);
    if (auto part = tensor.getDefiningOp<tensor::ExtractSliceOp>()) {
      if (!part.getOffsets().empty() || !part.getStrides().empty())
        return nullptr;
      for (auto [index, offset, stride] :
           llvm::zip(position, part.getStaticOffsets(), part.getStaticStrides()))
        index = offset + (index * stride);
      return element(part.getSource(), position);
    }
    if (auto nest = tensor.getDefiningOp<linalg::GenericOp>())
      return run(nest, cast<OpResult>(tensor).getResultNumber(), position);
    return nullptr;
  }

  Known run(linalg::GenericOp nest, unsigned result, ArrayRef<int64_t> position) {
    SmallVector<unsigned> reduced;
    nest.getReductionDims(reduced);
    Dimensions extents = nest.getStaticLoopRanges();
    int64_t trips = 1;
    for (unsigned loop : reduced) {
      if (extents[loop] < 0 || extents[loop] > kLongestReduction / trips || hasOnlySizes_)
        return nullptr;
      trips *= extents[loop];
    }

    Iteration iteration{nest, Dimensions(extents.size(), 0), {}};
    AffineMap written = nest.getIndexingMapMatchingResult(nest->getResult(result));
    for (auto [dimension, index] : llvm::enumerate(position))
      iteration.loops[written.getDimPosition(dimension)] = index;
    for (Value initial : nest.getDpsInits())
      iteration.running.push_back(element(initial, position));

    for (int64_t trip = 0; trip < trips; ++trip) {
      int64_t rest = trip;
      for (unsigned loop : llvm::reverse(reduced)) {
        iteration.loops[loop] = rest % extents[loop];
        rest /= extents[loop];
      }
      iteration.values.clear();
      iteration.running = llvm::map_to_vector(nest.getBody()->getTerminator()->getOperands(),
                                              [&](Value next) { return scalar(iteration, next); });
      if (!iteration.running[result])
        return nullptr;
    }
    return iteration.running[result];
  }

  Known scalar(Iteration &iteration, Value value) {
    if (Attribute constant; matchPattern(value, m_Constant(&constant)))
      return constant;
    if (Operation *owner = value.getParentBlock()->getParentOp();
        !owner || !iteration.nest->isAncestor(owner)) {
      std::optional<Size> size = indexIn(value);
      return size ? knownAs(value.getType(), *size) : Known(value);
    }
    if (auto known = iteration.values.find(value); known != iteration.values.end())
      return known->second;

    llvm::SaveAndRestore nesting(depth_, depth_ + 1);
    if (++steps_ > kMostSteps || depth_ > kDeepestSearch)
      return nullptr;
    auto argument = dyn_cast<BlockArgument>(value);
    Known known = argument ? input(iteration, argument) : compute(iteration, cast<OpResult>(value));
    return iteration.values[value] = known;
  }

  Known input(Iteration &iteration, BlockArgument argument) {
    linalg::GenericOp nest = iteration.nest;
    if (argument.getOwner() != nest.getBody())
      return nullptr;
    OpOperand *operand = nest.getMatchingOpOperand(argument);
    if (nest.isDpsInit(operand))
      return iteration.running[argument.getArgNumber() - nest.getNumDpsInputs()];
    Dimensions position;
    if (AffineMap read = nest.getMatchingIndexingMap(operand); read.getNumResults() > 0)
      llvm::append_range(position, read.compose(iteration.loops));
    return element(operand->get(), position);
  }

  Known compute(Iteration &iteration, OpResult result) {
    Operation *op = result.getOwner();
    if (auto index = dyn_cast<linalg::IndexOp>(op))
      return builder_.getIndexAttr(iteration.loops[index.getDim()]);
    if (auto read = dyn_cast<tensor::ExtractOp>(op)) {
      std::optional<Dimensions> position =
          getConstantIntValues(operands(iteration, read.getIndices()));
      bool isKnown = position && position->size() == read.getIndices().size();
      return isKnown ? element(read.getTensor(), *position) : nullptr;
    }

    // Only the side that is taken is looked at, for the other may be out of bounds or unknown.
    if (isa<scf::IfOp, arith::SelectOp>(op)) {
      Known condition = scalar(iteration, op->getOperand(0));
      if (auto truth = dyn_cast_if_present<BoolAttr>(constantIn(condition))) {
        unsigned side = truth.getValue() ? 0 : 1;
        return scalar(iteration, isa<arith::SelectOp>(op)
                                     ? op->getOperand(side + 1)
                                     : op->getRegion(side).front().back().getOperand(
                                           result.getResultNumber()));
      }
    }
    if (op->getNumRegions() > 0 || op->getNumResults() != 1)
      return nullptr;

    SmallVector<Known> given = operands(iteration, op->getOperands());
    if (given.size() != op->getNumOperands())
      return nullptr;
    SmallVector<Attribute> constants =
        llvm::map_to_vector(given, [](Known known) { return constantIn(known); });
    if (!llvm::is_contained(constants, Attribute()))
      return fold(iteration, op, constants);
    return result.getType().isInteger(1) ? computeTruth(op, given) : computeSize(op, given);
  }

  /// None, unless all are known.
  SmallVector<Known> operands(Iteration &iteration, ValueRange values) {
    SmallVector<Known> known;
    for (Value value : values) {
      known.push_back(scalar(iteration, value));
      if (!known.back())
        return {};
    }
    return known;
  }

  /// A folder may rewrite its op, so it gets a copy.
  Known fold(Iteration &iteration, Operation *op, ArrayRef<Attribute> constants) {
    Operation *copy = op->clone();
    SmallVector<OpFoldResult> folded;
    bool isFolded = succeeded(copy->fold(constants, folded)) && folded.size() == 1;
    copy->destroy();
    if (!isFolded)
      return nullptr;
    auto same = dyn_cast<Value>(folded[0]);
    return same ? scalar(iteration, same) : folded[0];
  }

  Known computeSize(Operation *op, ArrayRef<Known> given) {
    Type type = op->getResult(0).getType();
    if (!type.isIndex() && !type.isInteger(64) && !type.isInteger(32))
      return nullptr;
    std::optional<Size> left = indexIn(given[given.size() == 3 ? 1 : 0]);
    std::optional<Size> right = indexIn(given.back());
    if (!left || !right)
      return nullptr;

    std::optional<Size> size;
    bool areSizes = isNonNegative(*left) && isNonNegative(*right);
    if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
      size = areSizes || hasOnlySizes_ || !type.isInteger(32) ? left : std::nullopt;
    else if (std::optional<Scalar> condition = truthIn(given[0]); isa<arith::SelectOp>(op))
      size = select(*condition, *left, *right);
    else if (isa<arith::AddIOp>(op))
      size = *left + *right;
    else if (isa<arith::SubIOp>(op))
      size = *left - *right;
    else if (isa<arith::MulIOp>(op))
      size = *left * *right;
    else if (isa<arith::MinSIOp>(op))
      size = minimum(*left, *right);
    else if (isa<arith::MaxSIOp>(op))
      size = maximum(*left, *right);
    else if (isa<arith::DivSIOp, arith::RemSIOp>(op) && areSizes)
      size = divide(*left, *right, isa<arith::RemSIOp>(op));
    return size ? knownAs(type, *size) : nullptr;
  }

  /// The builder has already put 1 in the place of a divisor of 0.
  Size divide(Size dividend, Size divisor, bool wantsRemainder) {
    if (std::optional<Size> quotient = divideExactly(builder_, dividend, divisor))
      return wantsRemainder ? 0 : *quotient;
    return wantsRemainder ? dividend % divisor : dividend / divisor;
  }

  Known computeTruth(Operation *op, ArrayRef<Known> given) {
    std::optional<Scalar> left = truthIn(given[0]);
    std::optional<Scalar> right = truthIn(given.back());
    if (left && right && isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
      return knownAs(isa<arith::AndIOp>(op)  ? *left & *right
                     : isa<arith::OrIOp>(op) ? *left | *right
                                             : *left ^ *right);

    auto comparison = dyn_cast<arith::CmpIOp>(op);
    std::optional<Size> first = indexIn(given[0]);
    std::optional<Size> second = indexIn(given.back());
    if (!comparison || !first || !second)
      return nullptr;
    switch (comparison.getPredicate()) {
    case arith::CmpIPredicate::eq:
      return knownAs(equal(*first, *second));
    case arith::CmpIPredicate::ne:
      return knownAs(isNot(equal(*first, *second)));
    case arith::CmpIPredicate::slt:
      return knownAs(less(*first, *second));
    case arith::CmpIPredicate::sgt:
      return knownAs(less(*second, *first));
    case arith::CmpIPredicate::sle:
      return knownAs(isNot(less(*second, *first)));
    case arith::CmpIPredicate::sge:
      return knownAs(isNot(less(*first, *second)));
    default:
      return nullptr;
    }
  }

  Scalar equal(Size left, Size right) {
    bool differ = less(left, right).truth() == true || less(right, left).truth() == true;
    return differ ? builder_.boolean(false) : builder_.equal(left, right);
  }

  Scalar less(Size left, Size right) {
    if (isNonNegative(left) && right.isConstant() && right.constant() <= 0)
      return builder_.boolean(false);
    if (isNonNegative(right) && left.isConstant() && left.constant() < 0)
      return builder_.boolean(true);
    return builder_.less(left, right);
  }

  GraphBuilder &builder_;
  bool hasOnlySizes_;
  DenseMap<std::pair<Value, int64_t>, Known> elements_;
  int steps_ = 0;
  int depth_ = 0;
};

DenseElementsAttr denseValueOf(const Tensor &tensor) {
  auto constant = tensor.value.getDefiningOp<arith::ConstantOp>();
  return constant ? dyn_cast<DenseElementsAttr>(constant.getValue()) : nullptr;
}

Scalar floatConstant(GraphBuilder &builder, Type type, const APFloat &number) {
  return builder.scalar(arith::ConstantOp::create(builder, builder.getFloatAttr(type, number)));
}

} // namespace

Size integerAt(GraphBuilder &builder, const Tensor &tensor, int64_t number) {
  return Evaluator(builder).integer(tensor, number);
}

Size sizeAt(GraphBuilder &builder, const Tensor &tensor, int64_t number) {
  return Evaluator(builder, /*hasOnlySizes=*/true).integer(tensor, number);
}

Scalar truthOf(GraphBuilder &builder, const Tensor &tensor) {
  Evaluator evaluator(builder);
  if (std::optional<Scalar> known = evaluator.truthIn(evaluator.element(tensor.value, 0)))
    return *known;
  return extract(builder, tensor, Sizes(tensor.rank(), 0));
}

std::optional<double> constantAt(GraphBuilder &builder, const Tensor &tensor, int64_t number) {
  Attribute constant = constantIn(Evaluator(builder).element(tensor.value, number));
  if (auto real = dyn_cast_if_present<FloatAttr>(constant))
    return real.getValueAsDouble();
  if (auto integer = dyn_cast_if_present<IntegerAttr>(constant))
    return integer.getValue().roundToDouble(hasKind(tensor.element, kSigned));
  return std::nullopt;
}

Size computeInteger(GraphBuilder &builder, function_ref<Scalar()> formula) {
  return integerAt(builder, map(builder, {}, {}, [&](ArrayRef<Scalar>) {
                     return convert(formula(), builder.getI64Type());
                   }));
}

Tensor vectorOf(GraphBuilder &builder, ArrayRef<Size> elements) {
  Type element = builder.getI64Type();
  int64_t length = std::ssize(elements);
  if (std::optional<Dimensions> constants = asConstants(elements))
    return {arith::ConstantOp::create(builder, builder.getI64TensorAttr(*constants)),
            element,
            {length}};

  Dimensions numbers = dimensionsBelow(length);
  return generate(builder, {length}, [&](const Sizes &position) {
    Size chosen = lookUp(builder, Sizes(numbers.begin(), numbers.end()), elements.drop_back(),
                         position[0], elements.back());
    return convert(builder.scalar(chosen), element);
  });
}

Tensor scalarOf(GraphBuilder &builder, Size element) {
  return reshape(builder, vectorOf(builder, element), {});
}

Scalar onlyElement(GraphBuilder &builder, const Tensor &tensor) {
  if (DenseElementsAttr constant = denseValueOf(tensor))
    return scalarConstant(builder, constant, tensor.element);
  return extract(builder, tensor, Sizes(tensor.shape.size(), 0));
}

std::optional<int64_t> constantInteger(const Tensor &tensor, int64_t number) {
  auto constant = dyn_cast_if_present<DenseIntElementsAttr>(denseValueOf(tensor));
  if (!constant || number >= constant.size())
    return std::nullopt;

  // As in Size, the lowest integer is left out.
  constexpr int64_t kLimit = std::numeric_limits<int64_t>::max();
  APInt bits = constant.getValues<APInt>()[number];
  if (hasKind(tensor.element, kSigned))
    return std::max(bits.getSExtValue(), -kLimit);
  return static_cast<int64_t>(bits.getLimitedValue(kLimit));
}

Scalar scalarConstant(GraphBuilder &builder, DenseElementsAttr constant, Type element) {
  if (hasKind(element, kFloat))
    return floatConstant(builder, element, constant.getValues<APFloat>()[0]);
  if (!hasKind(element, kComplex))
    return builder.integer(element, constant.getValues<APInt>()[0]);

  std::complex<APFloat> number = constant.getValues<std::complex<APFloat>>()[0];
  Scalar real = floatConstant(builder, partType(element), number.real());
  return makeComplex(real, floatConstant(builder, partType(element), number.imag()));
}

} // namespace tegula::building
