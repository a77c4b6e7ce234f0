#include "compiler/graph/quantized/factors.h"

#include "compiler/graph/quantized/copied_views.h"
#include "compiler/ir/analysis/reducer.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::quantized {
namespace {

/// A few times what the longest spelling needs. It bounds the recursion.
constexpr int kLongestPath = 40;
/// There is one for each channel. More would vary along the depth.
constexpr int64_t kMostZeroPointsRead = int64_t{1} << 20;

bool isByte(Type type) {
  return type.isInteger() && type.getIntOrFloatBitWidth() > 1 && type.getIntOrFloatBitWidth() <= 8;
}

/// Whether `op` is a conversion that keeps every difference of two bytes as it is.
bool isWidening(Operation *op) {
  if (isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op))
    return op->getResult(0).getType().getIntOrFloatBitWidth() >= 16;
  return isa_and_present<arith::ExtSIOp, arith::ExtUIOp, arith::ExtFOp>(op);
}

bool takesUnsigned(Operation *op) {
  return isa<arith::ExtUIOp, arith::UIToFPOp>(op);
}

/// A scale or a zero point, before its conversions.
struct Parameter {
  Value shared;
  bool isUnsigned = false;
};

/// How far a factor is from its codes. Each stage includes those before it.
enum class Stage : uint8_t { Converted, Centered, Scaled };

class Finder {
public:
  explicit Finder(Builder &builder) : builder_(builder) {}

  /// Codes that are not converted yet come as they are, and count as signed.
  std::optional<Quantized> ofTensor(Value tensor, Stage stage, int budget) {
    if (isByte(getElementTypeOrSelf(tensor)))
      return Quantized{tensor};
    if (budget == 0)
      return std::nullopt;
    if (std::optional<Padding> padding = matchPadding(tensor))
      return ofPadding(*padding, stage, budget - 1);
    if (Value yielded = yieldedFor(tensor))
      return ownerOf(yielded) == tensor.getDefiningOp() ? ofElement(yielded, stage, budget - 1)
                                                        : std::nullopt;
    OpOperand *viewed = viewedOperand(tensor);
    return viewed ? through(*viewed, ofTensor(viewed->get(), stage, budget - 1)) : std::nullopt;
  }

  /// `element` is in the body of an elementwise generic, or is a factor of a product.
  std::optional<Quantized> ofElement(Value element, Stage stage, int budget) {
    if (OpOperand *input = inputOf(element)) {
      std::optional<Quantized> found = ofTensor(input->get(), stage, budget);
      return isReduction(input->getOwner()) ? found : through(*input, found);
    }

    Operation *op = element.getDefiningOp();
    if (budget == 0)
      return std::nullopt;
    if (isWidening(op))
      return converted(op, ofElement(op->getOperand(0), stage, budget - 1));
    if (isa_and_present<arith::SubIOp, arith::SubFOp>(op) && stage >= Stage::Centered &&
        element.getType().getIntOrFloatBitWidth() >= 16)
      return centered(op, ofElement(op->getOperand(0), Stage::Converted, budget - 1));
    if (isa_and_present<arith::MulFOp>(op) && stage == Stage::Scaled && element.getType().isF32())
      for (unsigned side : {0, 1})
        if (auto found = ofElement(op->getOperand(side), Stage::Centered, budget - 1))
          return scaled(*found, op->getOperand(1 - side));
    return std::nullopt;
  }

  /// Looks through what only repeats or converts it.
  Parameter parameterIn(Value tensor, int budget) {
    Value yielded = yieldedFor(tensor);
    Parameter found;
    if (budget > 0 && yielded && ownerOf(yielded) == tensor.getDefiningOp()) {
      found = parameterOf(yielded, budget);
    } else if (OpOperand *viewed = budget > 0 && !yielded ? viewedOperand(tensor) : nullptr) {
      found = parameterIn(viewed->get(), budget - 1);
      found.shared = shareThrough(builder_, found.shared, *viewed);
    }
    return found.shared ? found : Parameter{tensor};
  }

private:
  std::optional<Quantized> converted(Operation *conversion, std::optional<Quantized> found) {
    if (!found)
      return std::nullopt;
    Type source = conversion->getOperand(0).getType();
    bool isRaw = isByte(source) && inputOf(conversion->getOperand(0));
    if (!isRaw) {
      bool isNegative = !found->isUnsigned || found->zero;
      return takesUnsigned(conversion) && isNegative ? std::nullopt : found;
    }

    found->isUnsigned = takesUnsigned(conversion);
    if (!source.isInteger(8))
      found->codes = combine(builder_, found->codes, builder_.getI8Type(), [&](Terms x) {
        return widenByte(x[0], found->isUnsigned, builder_.getI8Type());
      });
    return found;
  }

  std::optional<Quantized> centered(Operation *subtraction, std::optional<Quantized> found) {
    Parameter zero = found ? parameterOf(subtraction->getOperand(1), kLongestPath) : Parameter();
    if (!zero.shared)
      return std::nullopt;
    bool isLikeCodes =
        isByte(getElementTypeOrSelf(zero.shared)) && zero.isUnsigned == found->isUnsigned;
    if (!isLikeCodes && !fitsCodes(zero, found->isUnsigned))
      return std::nullopt;

    Type byte = builder_.getI8Type();
    if (TypedAttr number = numberIn(zero.shared)) {
      int64_t value = wholeNumber(number, zero.isUnsigned).value_or(0);
      found->zero =
          value == 0 ? nullptr
                     : sharedByAll(builder_, builder_.getI8IntegerAttr(static_cast<int8_t>(value)),
                                   tensorType(zero.shared).getRank());
    } else {
      found->zero = combine(builder_, zero.shared, byte, [&](Terms x) {
        return x[0].bitWidth() < 8 ? widenByte(x[0], zero.isUnsigned, byte) : convert(x[0], byte);
      });
    }
    return found;
  }

  std::optional<Quantized> scaled(Quantized found, Value scale) {
    Parameter parameter = parameterOf(scale, kLongestPath);
    if (!parameter.shared || !isa<FloatType>(getElementTypeOrSelf(parameter.shared)))
      return std::nullopt;
    found.scale = parameter.shared;
    return found;
  }

  static std::optional<int64_t> wholeNumber(Attribute number, bool isUnsigned) {
    if (auto integer = dyn_cast<IntegerAttr>(number))
      return isUnsigned ? static_cast<int64_t>(integer.getValue().getLimitedValue(INT64_MAX))
                        : integer.getValue().trySExtValue();
    llvm::APSInt whole(64, /*isUnsigned=*/false);
    bool isExact = false;
    cast<FloatAttr>(number).getValue().convertToInteger(whole, APFloat::rmTowardZero, &isExact);
    return isExact ? std::optional(whole.getExtValue()) : std::nullopt;
  }

  /// Whether a zero point of another type than the codes is a constant that they could be.
  static bool fitsCodes(const Parameter &zero, bool areUnsigned) {
    auto fits = [&](Attribute number) {
      std::optional<int64_t> value = wholeNumber(number, zero.isUnsigned);
      return value && (areUnsigned ? llvm::isUInt<8>(*value) : llvm::isInt<8>(*value));
    };
    if (TypedAttr number = numberIn(zero.shared))
      return fits(number);
    ElementsAttr constant;
    return getElementTypeOrSelf(zero.shared).isInteger() &&
           matchPattern(originOf(zero.shared), m_Constant(&constant)) &&
           constant.getNumElements() <= kMostZeroPointsRead &&
           llvm::all_of(inlineConstant(constant).getValues<Attribute>(), fits);
  }

  /// With the rank of the result of the generic that `element` is in. Null if it is computed there.
  Parameter parameterOf(Value element, int budget) {
    linalg::GenericOp owner = ownerOf(element);
    if (!owner)
      return {};
    if (TypedAttr number; matchPattern(element, m_Constant(&number)))
      return {sharedByAll(builder_, number, owner.getNumLoops())};
    if (OpOperand *input = inputOf(element)) {
      Parameter found = parameterIn(input->get(), budget - 1);
      return {shareThrough(builder_, found.shared, *input), found.isUnsigned};
    }

    Operation *op = element.getDefiningOp();
    Parameter found = isWidening(op) ? parameterOf(op->getOperand(0), budget) : Parameter();
    if (!found.shared)
      return {};
    bool isFirst = op->getOperand(0).getType() == getElementTypeOrSelf(found.shared);
    if (isFirst)
      found.isUnsigned = takesUnsigned(op);
    return !isFirst && takesUnsigned(op) && !found.isUnsigned ? Parameter() : found;
  }

  /// Nothing if `share` gives null for the scale or the zero point.
  static std::optional<Quantized> withShared(Quantized found, function_ref<Value(Value)> share) {
    for (Value *shared : {&found.zero, &found.scale}) {
      if (!*shared)
        continue;
      *shared = share(*shared);
      if (!*shared)
        return std::nullopt;
    }
    return found;
  }

  /// From an operand to the result of its op.
  std::optional<Quantized> through(OpOperand &operand, std::optional<Quantized> found) {
    if (!found)
      return std::nullopt;
    found->codes = copyView(builder_, operand, found->codes);
    return withShared(*found,
                      [&](Value shared) { return shareThrough(builder_, shared, operand); });
  }

  /// The code for zero is the zero point.
  std::optional<Quantized> ofPadding(Padding padding, Stage stage, int budget) {
    std::optional<Quantized> found = ofTensor(padding.extract.getTensor(), stage, budget);
    if (found)
      found = withShared(*found, [&](Value shared) { return padding.share(builder_, shared); });
    if (found)
      found->codes = padding.copy(builder_, found->codes, found->zero);
    return found;
  }

  Builder &builder_;
};

} // namespace

std::optional<std::array<Factor, 2>> factorsOf(linalg::GenericOp generic) {
  Value term = termOf<arith::AddFOp, arith::AddIOp>(generic);
  if (!term || !isa_and_present<arith::MulFOp, arith::MulIOp>(term.getDefiningOp()) ||
      !(term.getType().isF32() || term.getType().isInteger(32)) || generic.getNumDpsInputs() != 2 ||
      !generic.getIndexingMapsArray().back().isProjectedPermutation())
    return std::nullopt;

  std::array<Factor, 2> factors;
  for (auto [factor, element] : llvm::zip_equal(factors, term.getDefiningOp()->getOperands())) {
    Value read = element;
    while (isWidening(read.getDefiningOp()))
      read = read.getDefiningOp()->getOperand(0);
    factor = {inputOf(read), element};
  }
  bool areTwo =
      factors[0].operand && factors[1].operand && factors[0].operand != factors[1].operand;
  return areTwo ? std::optional(factors) : std::nullopt;
}

void replaceFactor(OpOperand &operand, Value tensor) {
  auto product = cast<linalg::GenericOp>(operand.getOwner());
  BlockArgument element = product.getMatchingBlockArgument(&operand);
  Value factor = element;
  SmallVector<Operation *> conversions;
  while (factor.hasOneUse() && isWidening(*factor.user_begin())) {
    conversions.push_back(*factor.user_begin());
    factor = conversions.back()->getResult(0);
  }
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(factor.getUses()));

  operand.set(tensor);
  element.setType(getElementTypeOrSelf(tensor));
  Builder builder(product.getLoc(), OpBuilder::atBlockBegin(product.getBody()));
  Value widened = convert(Term(builder, element), builder.getF32Type()).value();
  for (OpOperand *use : uses)
    use->set(widened);
  for (Operation *conversion : llvm::reverse(conversions))
    conversion->erase();
}

std::optional<Quantized> findQuantized(Builder &builder, const Factor &factor) {
  return Finder(builder).ofElement(factor.element, Stage::Scaled, kLongestPath);
}

std::optional<Quantized> findQuantized(Builder &builder, Value tensor) {
  return Finder(builder).ofTensor(tensor, Stage::Scaled, kLongestPath);
}

Value findShared(Builder &builder, Value tensor, Type element) {
  Parameter found = Finder(builder).parameterIn(tensor, kLongestPath);
  if (!isa<FloatType>(getElementTypeOrSelf(found.shared)))
    found.shared = combine(builder, found.shared, getElementTypeOrSelf(tensor), [&](Terms x) {
      Type type = getElementTypeOrSelf(tensor);
      return found.isUnsigned ? x[0].with(arith::UIToFPOp::create(builder, type, x[0].value()))
                              : convert(x[0], type);
    });
  if (auto number = dyn_cast_if_present<FloatAttr>(numberIn(found.shared)))
    return sharedByAll(builder, FloatAttr::get(element, number.getValueAsDouble()),
                       tensorType(tensor).getRank());
  return combine(builder, found.shared, element, [&](Terms x) { return convert(x[0], element); });
}

bool isSteady(const Quantized &quantized, const Factor &factor) {
  auto product = cast<linalg::GenericOp>(factor.operand->getOwner());
  AffineMap map = product.getMatchingIndexingMap(factor.operand);
  for (Value shared : {quantized.zero, quantized.scale}) {
    if (!shared)
      continue;
    for (auto [index, size] : llvm::zip_equal(map.getResults(), tensorType(shared).getShape())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (size != 1 && !(loop && llvm::is_contained(parallelLoops(product), loop.getPosition())))
        return false;
    }
  }
  return true;
}

Term widenByte(Term byte, bool isUnsigned, Type element) {
  if (!isUnsigned)
    return convert(byte, element);
  Type integer = element.isInteger() ? element : byte.builder().getI32Type();
  return convert(byte.with(arith::ExtUIOp::create(byte.builder(), integer, byte.value())), element);
}

Value dequantize(Builder &builder, const Quantized &quantized) {
  Type f32 = builder.getF32Type();
  auto isRead = [](Value shared) { return shared && !numberIn(shared); };
  SmallVector<Value> inputs{quantized.codes};
  llvm::copy_if(std::array{quantized.zero, quantized.scale}, std::back_inserter(inputs), isRead);
  return combine(builder, inputs, f32, [&](Terms x) {
    auto elementOf = [&](Value shared, Term read) {
      return isRead(shared) ? read
                            : read.with(arith::ConstantOp::create(builder, numberIn(shared)));
    };
    Term number = widenByte(x[0], quantized.isUnsigned, f32);
    if (quantized.zero)
      number = number - widenByte(elementOf(quantized.zero, x[x.size() > 1 ? 1 : 0]),
                                  quantized.isUnsigned, f32);
    return quantized.scale ? number * convert(elementOf(quantized.scale, x.back()), f32) : number;
  });
}

} // namespace tegula::quantized
