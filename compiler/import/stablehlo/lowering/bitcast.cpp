// Reading a tensor's bits as elements of another type.
//
// Between types of different widths, the narrower has one more dimension, whose first element is
// the lowest bits of the wider. A complex number is its real part, then its imaginary part.
#include "compiler/import/stablehlo/lowering/rules.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// A bundle is the bits of a real number, as an unsigned integer.
Type bundleType(GraphBuilder &builder, Type element) {
  return builder.getIntegerType(bitWidth(partType(element)), /*isSigned=*/false);
}

/// Each element of a vector becomes `count` neighbours.
Tensor splitEach(GraphBuilder &builder, const Tensor &vector, int64_t count,
                 function_ref<Scalar(Scalar, Size)> piece) {
  Tensor pieces = map(builder, {vector.shape[0], count}, {readInOrder(vector)},
                      [&](ArrayRef<Scalar> read) { return piece(read[0], loopIndex(builder, 1)); });
  return reshape(builder, pieces, vector.shape[0] * count);
}

/// Each `count` neighbours of a vector become one element.
Tensor joinEach(GraphBuilder &builder, const Tensor &vector, int64_t count,
                function_ref<Scalar(ArrayRef<Scalar>)> join) {
  Tensor pieces = reshape(builder, vector, {vector.shape[0] / count, count});
  SmallVector<Read> reads;
  for (int64_t number = 0; number < count; ++number)
    reads.push_back({pieces, {builder.getAffineDimExpr(0), builder.getAffineConstantExpr(number)}});
  return map(builder, pieces.shape[0], reads, join);
}

Tensor toBundles(GraphBuilder &builder, const Tensor &tensor) {
  Tensor vector = reshape(builder, tensor, product(tensor.shape));
  if (hasKind(tensor.element, kComplex))
    vector = splitEach(builder, vector, 2, [&](Scalar number, Size part) {
      Scalar real = realPart(number);
      return select(builder.equal(part, 0), real, imaginaryPart(number));
    });
  return map(builder, vector,
             [&](Scalar number) { return bitcast(number, bundleType(builder, tensor.element)); });
}

Tensor resizeBundles(GraphBuilder &builder, const Tensor &bundles, Type type) {
  unsigned from = bitWidth(bundles.element);
  unsigned to = bitWidth(type);
  if (to < from)
    return splitEach(builder, bundles, from / to, [&](Scalar bundle, Size piece) {
      Scalar shifted = bundle >> convert(builder.scalar(piece * to), bundle.type);
      return convert(shifted & bundle.bits(APInt::getLowBitsSet(64, to)), type);
    });
  return joinEach(builder, bundles, to / from, [&](ArrayRef<Scalar> pieces) {
    Scalar bundle = convert(pieces[0], type);
    for (unsigned piece = 1; piece < pieces.size(); ++piece)
      bundle = bundle | (convert(pieces[piece], type) << (piece * from));
    return bundle;
  });
}

Tensor fromBundles(GraphBuilder &builder, const Tensor &bundles, Type element) {
  Tensor parts =
      map(builder, bundles, [&](Scalar bundle) { return bitcast(bundle, partType(element)); });
  if (!hasKind(element, kComplex))
    return parts;
  return joinEach(builder, parts, 2,
                  [](ArrayRef<Scalar> pair) { return makeComplex(pair[0], pair[1]); });
}

bool isElementwise(Type from, Type to) {
  return from == to ||
         (bitWidth(from) == bitWidth(to) && !hasKind(from, kComplex) && !hasKind(to, kComplex));
}

Tensors lowerBitcast(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  const Tensor &operand = op.operands[0];
  Type element = op.resultElements[0];
  if (isElementwise(operand.element, element))
    return {map(builder, operand, [&](Scalar number) { return bitcast(number, element); })};

  unsigned from = bitWidth(operand.element);
  unsigned to = bitWidth(element);
  if (!op.require(std::max(from, to) % std::min(from, to) == 0,
                  "the narrower type's width must divide the wider one's") ||
      !op.require(to <= from || operand.rank() > 0, "expected an operand of rank 1 or more"))
    return {};
  Shape shape = operand.shape;
  if (to < from)
    shape.emplace_back(from / to);
  if (to > from)
    builder.unify(shape.pop_back_val(), to / from, "the last size and the ratio of the widths");

  Tensor bundles =
      resizeBundles(builder, toBundles(builder, operand), bundleType(builder, element));
  return {reshape(builder, fromBundles(builder, bundles, element), shape)};
}

Scalar lowerScalarBitcast(const ScalarOp &op) {
  bool isValid = op.builder.require(isElementwise(op[0].type, op.resultElement),
                                    "expected real types of one width");
  return isValid ? bitcast(op[0], op.resultElement) : op[0];
}

} // namespace

void addBitcastRules(RuleTable &table) {
  table.add(Rule{"stablehlo.bitcast_convert", lowerBitcast, 1, Keeps, 1, 0, lowerScalarBitcast});
}

} // namespace tegula::stablehlo
