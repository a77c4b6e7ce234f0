#include "compiler/import/stablehlo/lowering/quantization.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Quant/IR/QuantTypes.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

struct Parameters {
  Scalar scale;
  Scalar zeroPoint;
};

IntegerType storedInteger(quant::QuantizedType type) {
  return IntegerType::get(type.getContext(), type.getStorageTypeIntegralWidth(),
                          type.isSigned() ? IntegerType::Signless : IntegerType::Unsigned);
}

/// A type that holds the difference of any two stored integers.
IntegerType differenceType(quant::QuantizedType type) {
  return IntegerType::get(type.getContext(), type.getStorageTypeIntegralWidth() < 32 ? 32 : 64);
}

Scalar dequantizeWith(Scalar stored, const Parameters &parameters) {
  stored.type = storedInteger(cast<quant::QuantizedType>(stored.type));
  Scalar steps = convert(stored, parameters.zeroPoint.type) - parameters.zeroPoint;
  return convert(steps, parameters.scale.type) * parameters.scale;
}

Scalar quantizeWith(Scalar real, quant::QuantizedType type, const Parameters &parameters) {
  Scalar steps = convert(real, parameters.scale.type) / parameters.scale;
  steps = widen(steps + convert(parameters.zeroPoint, steps.type));
  steps = roundToEven(clamp(steps, static_cast<double>(type.getStorageTypeMin()),
                            static_cast<double>(type.getStorageTypeMax())));
  return {real.builder, convert(steps, storedInteger(type)).value, type};
}

Parameters singleParameters(GraphBuilder &builder, Type element) {
  auto type = cast<quant::QuantizedType>(element);
  auto uniform = dyn_cast<quant::UniformQuantizedType>(type);
  if (!uniform)
    builder.require(false, "the type " + spell(type) + " is not supported here");
  Scalar scale = builder.constant(type.getExpressedType(), uniform ? uniform.getScale() : 1);
  auto zeroPoint = static_cast<double>(uniform ? uniform.getZeroPoint() : 0);
  return {scale, builder.constant(differenceType(type), zeroPoint)};
}

Tensor constantVector(GraphBuilder &builder, Type element, ArrayRef<Attribute> values) {
  auto type = RankedTensorType::get({std::ssize(values)}, element);
  return tensorOf(builder, arith::ConstantOp::create(builder, DenseElementsAttr::get(type, values)),
                  element);
}

/// Maps each element of a tensor together with the parameters that `element` has for it.
Tensor mapWithParameters(GraphBuilder &builder, const Tensor &tensor, Type element,
                         function_ref<Scalar(Scalar, const Parameters &)> body) {
  auto type = dyn_cast<quant::UniformQuantizedPerAxisType>(element);
  if (!type)
    return map(builder, tensor,
               [&](Scalar number) { return body(number, singleParameters(builder, element)); });

  int64_t axis = type.getQuantizedDimension();
  if (!requireDimensions(builder, axis, tensor.rank(), "the quantized type") ||
      !builder.require(type.getScales().size() == type.getZeroPoints().size(),
                       "expected a zero point for each scale"))
    return tensor;
  builder.unify(tensor.shape[axis], std::ssize(type.getScales()),
                "the quantized dimension and the number of scales");

  SmallVector<Attribute> scales;
  SmallVector<Attribute> zeroPoints;
  for (auto [scale, zeroPoint] : llvm::zip(type.getScales(), type.getZeroPoints())) {
    scales.push_back(builder.getFloatAttr(type.getExpressedType(), scale));
    zeroPoints.push_back(builder.getIntegerAttr(differenceType(type), zeroPoint));
  }
  return map(builder, tensor.shape,
             {readInOrder(tensor),
              readAlong(constantVector(builder, type.getExpressedType(), scales), axis),
              readAlong(constantVector(builder, differenceType(type), zeroPoints), axis)},
             [&](ArrayRef<Scalar> read) { return body(read[0], {read[1], read[2]}); });
}

/// Whether the same integer means the same number in every quantized operand and result.
bool hasOneQuantization(const SourceOp &op) {
  Type type = op.operands.empty() ? nullptr : op.operands.front().element;
  auto agrees = [&](Type other) { return other == type || !isQuantized(other); };
  return isa_and_present<quant::UniformQuantizedType>(type) &&
         llvm::all_of(op.resultElements, agrees) &&
         llvm::all_of(op.operands, [&](const Tensor &operand) { return agrees(operand.element); });
}

/// What is left of quantize and dequantize once their operand and result are real numbers.
Tensors lowerRequantization(const SourceOp &op) {
  op.require(hasKind(op.operands[0].element, kFloat) && hasKind(op.resultElements[0], kFloat),
             "expected float or quantized tensors");
  return op.builder.hasFailed()
             ? Tensors()
             : Tensors{convert(op.builder, op.operands[0], op.resultElements[0])};
}

} // namespace

bool isQuantized(Type element) {
  return isa<quant::UniformQuantizedType, quant::UniformQuantizedPerAxisType>(element);
}

Type expressedType(Type element) {
  return isQuantized(element) ? cast<quant::QuantizedType>(element).getExpressedType() : element;
}

Tensors lowerThroughQuantization(const Rule &rule, const SourceOp &op) {
  if (rule.quantized == Keeps || (rule.quantized == Moves && hasOneQuantization(op)))
    return rule.lower(op);

  SourceOp real = op;
  for (Tensor &operand : real.operands)
    if (isQuantized(operand.element))
      operand = mapWithParameters(op.builder, operand, operand.element, dequantizeWith);
  for (Type &element : real.resultElements)
    element = expressedType(element);
  if (op.builder.hasFailed())
    return {};

  Tensors results = rule.lower(real);
  for (auto [result, element] : llvm::zip(results, op.resultElements)) {
    if (!isQuantized(element) || !op.requireKind(result, kFloat, "a result to quantize"))
      continue;
    auto type = cast<quant::QuantizedType>(element);
    result = mapWithParameters(op.builder, result, type,
                               [&](Scalar number, const Parameters &parameters) {
                                 return quantizeWith(number, type, parameters);
                               });
  }
  return results;
}

Scalar dequantize(Scalar stored) {
  if (!isQuantized(stored.type))
    return stored;
  return dequantizeWith(stored, singleParameters(*stored.builder, stored.type));
}

Scalar quantize(Scalar real, Type element) {
  if (!isQuantized(element))
    return real;
  return quantizeWith(real, cast<quant::QuantizedType>(element),
                      singleParameters(*real.builder, element));
}

void addQuantizationRules(RuleTable &table) {
  for (const char *name : {"stablehlo.uniform_quantize", "stablehlo.uniform_dequantize"})
    table.add(
        Rule{.name = name, .lower = lowerRequantization, .lowerScalar = [](const ScalarOp &op) {
               return convert(op[0], op.resultElement);
             }});
}

} // namespace tegula::stablehlo
