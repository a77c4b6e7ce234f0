#include "compiler/import/stablehlo/lowering/shape_values.h"

#include "compiler/import/builder/constants.h"
#include "compiler/import/builder/conversion.h"

#include <llvm/ADT/StringSwitch.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// The ops looked through for one size. Past them it is read from its tensor, which is as right.
constexpr int kMostSteps = 64;

bool holdsSizes(const Tensor &tensor) {
  return tensor.element && hasKind(tensor.element, kSigned) && bitWidth(tensor.element) >= 32;
}

class ShapeReader {
public:
  explicit ShapeReader(Translator &translator)
      : translator_(translator), builder_(translator.builder()) {}

  Size read(Value source, int64_t number) {
    Tensor tensor = translator_.lookup(source);
    if (std::optional<int64_t> constant = constantInteger(tensor, number))
      return *constant;
    if (Operation *op = source.getDefiningOp(); op && holdsSizes(tensor) && ++steps_ <= kMostSteps)
      if (std::optional<Size> index = lookThrough(op, number))
        return builder_.resolve(*index);

    Sizes position = delinearize(number, tensor.shape);
    return builder_.resolve(builder_.once(
        {source.getImpl(), builder_.getIndexAttr(number).getAsOpaquePointer(), nullptr},
        [&] { return toIndex(extract(builder_, tensor, position)); }));
  }

private:
  std::optional<Size> lookThrough(Operation *op, int64_t number) {
    StringRef name = op->getName().getStringRef();
    if (!name.consume_front("stablehlo.") || op->getNumOperands() == 0)
      return std::nullopt;

    Tensor first = translator_.lookup(op->getOperand(0));
    Attributes attributes(builder_, op->getAttrDictionary());
    if (name == "get_dimension_size")
      return first.shape[attributes.integer("dimension")];
    if (!holdsSizes(first))
      return std::nullopt;

    if (name == "reshape" || name == "convert")
      return read(op->getOperand(0), number);
    if (name == "broadcast_in_dim" && product(first.shape).is(1))
      return read(op->getOperand(0), 0);
    if (name == "concatenate" && attributes.integer("dimension") == 0)
      return readConcatenated(op, number);
    return readArithmetic(op, name, number);
  }

  std::optional<Size> readConcatenated(Operation *op, int64_t number) {
    for (Value part : op->getOperands()) {
      Size length = product(translator_.lookup(part).shape);
      if (!length.isConstant())
        break;
      if (number < length.constant())
        return read(part, number);
      number -= length.constant();
    }
    return std::nullopt;
  }

  std::optional<Size> readArithmetic(Operation *op, StringRef name, int64_t number) {
    auto combine = llvm::StringSwitch<Size (*)(Size, Size)>(name)
                       .Case("add", operator+)
                       .Case("subtract", operator-)
                       .Case("multiply", operator*)
                       .Case("minimum", minimum)
                       .Case("maximum", maximum)
                       .Default(nullptr);
    if (!combine)
      return std::nullopt;
    Size left = read(op->getOperand(0), number);
    return combine(left, read(op->getOperand(1), number));
  }

  Translator &translator_;
  GraphBuilder &builder_;
  int steps_ = 0;
};

} // namespace

Size shapeValue(Translator &translator, Value source, int64_t number) {
  return ShapeReader(translator).read(source, number);
}

void assertSizes(Translator &translator, Value condition, StringRef message,
                 ArrayRef<Size> values) {
  GraphBuilder &builder = translator.builder();
  Operation *op = condition.getDefiningOp();
  bool isEquality =
      op && op->getName().getStringRef() == "stablehlo.compare" &&
      holdsSizes(translator.lookup(op->getOperand(0))) &&
      Attributes(builder, op->getAttrDictionary()).string("comparison_direction") == "EQ";
  if (!isEquality) {
    builder.check(onlyElement(builder, translator.lookup(condition)), message, values);
    return;
  }

  Size left = shapeValue(translator, op->getOperand(0), 0);
  Size right = shapeValue(translator, op->getOperand(1), 0);
  builder.check(builder.equal(left, right), message, values);
  builder.assumeEqual(left, right);
}

} // namespace tegula::stablehlo
