// Changing the type of elements, and packing small codes into unsigned integers: bundles.
#include "compiler/import/onnx/lowering/operations.h"

using namespace mlir;

namespace tegula::onnx {
namespace {

/// The type has nothing but an exponent. It is found in f64, where no f32 is denormal.
Scalar toPowerOfTwo(Scalar number, Type type, StringRef rounding, bool saturates) {
  constexpr unsigned kMantissaBits = 52;
  constexpr double kBiasDifference = 1023 - 127;
  constexpr double kNaN = 255;

  GraphBuilder &builder = *number.builder;
  Scalar magnitude = absolute(convert(number, builder.getF64Type()));
  Scalar bits = bitcast(magnitude, builder.getIntegerType(64, /*isSigned=*/false));
  uint64_t unit = uint64_t{1} << kMantissaBits;
  if (rounding != "down")
    bits = bits + bits.bits(rounding == "up" ? unit - 1 : unit / 2);

  Scalar exponent = convert(bits >> kMantissaBits, builder.getI32Type()) - kBiasDifference;
  exponent = clamp(exponent, 0, saturates ? kNaN - 1 : kNaN);
  exponent = select(magnitude < kInfinity, exponent, exponent.constant(kNaN));
  return bitcast(convert(exponent, builder.getI8Type()), type);
}

Tensors castElements(Node &node, Type type) {
  bool saturates = node.flag("saturate", true);
  StringRef rounding = node.choice("round_mode", {"up", "down", "nearest"});
  if (storageType(node[0].element) == storageType(type))
    return {convert(node.builder, node[0], type)};

  return {map(node.builder, node[0], [&](Scalar number) {
    if (isa<Float8E8M0FNUType>(type))
      return toPowerOfTwo(number, type, rounding, saturates);
    if (hasKind(type, kFloat) && bitWidth(type) == 8 && saturates)
      return convertSaturating(
          number.is(kFloat) ? widen(number) : convert(number, node.builder.getF32Type()), type);

    if (!number.is(kFloat) || !hasKind(type, kInteger) || bitWidth(type) >= 8)
      return convert(number, type);

    // What is out of range is undefined. For these types ONNX's reference gives zero.
    Scalar whole = convert(number, node.builder.getI32Type());
    Scalar narrow = convert(whole, type);
    return select(equal(convert(narrow, whole.type), whole), narrow, narrow.bits(0));
  })};
}

Tensors lowerBitCast(Node &node) {
  Type type = node.elementType("to");
  auto storedBits = [](Type element) { return element.isInteger(1) ? 8 : bitWidth(element); };
  if (!node.require(storedBits(type) == storedBits(node[0].element),
                    spell(node[0].element) + " and " + spell(type) + " differ in width"))
    return {};
  return {map(node.builder, node[0], [&](Scalar number) {
    Type byte = node.builder.getI8Type();
    number = number.is(kBoolean) ? convert(number, byte) : number;
    return type.isInteger(1) ? convert(bitcast(number, byte), type) : bitcast(number, type);
  })};
}

/// Groups of `size` digits of a `radix` lie in a stream of bits, `widthBits` apart, lowest first.
struct Packing {
  explicit Packing(Node &node) {
    bool hasBits = node.get("bits") != nullptr;
    radix = hasBits ? int64_t{1} << std::min<int64_t>(node.positive("bits"), 9)
                    : node.positive("radix");
    size = hasBits ? 1 : node.positive("group_size");
    int64_t combinations = 1;
    bool fits = radix >= 2 && radix <= 256;
    for (int64_t digit = 0; fits && digit < size; ++digit) {
      weights.push_back(combinations);
      fits = !llvm::MulOverflow(combinations, radix, combinations);
    }
    node.require(fits, "expected a radix of 2 to 256, and groups of under 64 bits");
    widthBits = llvm::Log2_64_Ceil(combinations);
  }

  Size bundles(Size codes, int64_t bundleBits) const {
    return divideRoundingUp(divideRoundingUp(codes, size) * widthBits, bundleBits);
  }

  int64_t radix;
  int64_t size;
  int64_t widthBits;
  /// The power of the radix that each digit counts.
  Dimensions weights;
};

/// The element at `index` along an axis as 64 bits, or zero past the end.
Scalar readOrZero(GraphBuilder &builder, const Tensor &tensor, int64_t axis, Sizes position,
                  Size index) {
  Type wide = builder.getIntegerType(64, /*isSigned=*/false);
  position[axis] = minimum(index, tensor.shape[axis] - 1);
  Scalar element = convert(extract(builder, tensor, position), wide);
  return select(builder.less(index, tensor.shape[axis]), element, element.bits(0));
}

/// Reads a stream of `fromBits` bits an element as one of `toBits`, which may come with more above.
Scalar recut(GraphBuilder &builder, const Tensor &stream, int64_t axis, const Sizes &position,
             int64_t fromBits, int64_t toBits) {
  Size firstBit = position[axis] * toBits;
  Size skipped = firstBit % fromBits;
  Scalar result = readOrZero(builder, stream, axis, position, firstBit / fromBits);
  result = result >> numberOf(builder, skipped, result.type);
  for (int64_t next = 1; (next - 1) * fromBits < toBits - 1; ++next) {
    Scalar more = readOrZero(builder, stream, axis, position, firstBit / fromBits + next);
    Size shift = next * fromBits - skipped;
    more = more << numberOf(builder, minimum(shift, 63), more.type);
    result = result | select(builder.less(shift, toBits), more, more.bits(0));
  }
  return result;
}

Tensors lowerPack(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &codes = node[0];
  Packing packing(node);
  int64_t axis = node.axis("axis", codes.rank(), -1);
  Type bundle = node.elementType("output_type", builder.getIntegerType(8, /*isSigned=*/false));
  if (!node.require(hasKind(bundle, kUnsigned), "expected unsigned integers"))
    return {};

  Size length = codes.shape[axis];
  Tensor groups =
      generate(builder, withSize(codes.shape, axis, divideRoundingUp(length, packing.size)),
               [&](const Sizes &at) {
                 Scalar sum = readOrZero(builder, codes, axis, at, at[axis] * packing.size);
                 for (int64_t digit = 1; digit < packing.size; ++digit)
                   sum =
                       sum + readOrZero(builder, codes, axis, at, at[axis] * packing.size + digit) *
                                 sum.bits(packing.weights[digit]);
                 return sum;
               });
  Shape shape = withSize(codes.shape, axis, packing.bundles(length, bitWidth(bundle)));
  return {generate(builder, shape, [&](const Sizes &at) {
    return convert(recut(builder, groups, axis, at, packing.widthBits, bitWidth(bundle)), bundle);
  })};
}

Tensors lowerUnpack(Node &node) {
  GraphBuilder &builder = node.builder;
  const Tensor &bundles = node[0];
  Packing packing(node);
  int64_t axis = node.axis("axis", bundles.rank(), -1);
  Size length = node.sizesIn(1, 1)[0];
  int64_t bundleBits = bitWidth(bundles.element);
  if (!node.require(hasKind(bundles.element, kUnsigned), "expected unsigned integers"))
    return {};
  builder.unify(bundles.shape[axis], packing.bundles(length, bundleBits),
                "the integers given and needed");

  Tensor weights = vectorOf(builder, Sizes(packing.weights.begin(), packing.weights.end()));
  return {generate(builder, withSize(bundles.shape, axis, length), [&](const Sizes &at) {
    Scalar group = recut(builder, bundles, axis, withSize(at, axis, at[axis] / packing.size),
                         bundleBits, packing.widthBits);
    group = group & group.bits(APInt::getLowBitsSet(64, packing.widthBits));
    if (packing.size > 1)
      group = group / convert(extract(builder, weights, at[axis] % packing.size), group.type) %
              group.bits(packing.radix);
    return convert(group, builder.getIntegerType(8, /*isSigned=*/false));
  })};
}

} // namespace

constexpr Rules kCastRules = {
    {"BitCast", "a", lowerBitCast},
    {"Cast", "a", [](Node &node) { return castElements(node, node.elementType("to")); }},
    {"CastLike", "a a", [](Node &node) { return castElements(node, node[1].element); }},
    {"Pack", "i1+", lowerPack},
    {"Unpack", "i1+ i", lowerUnpack},
};

} // namespace tegula::onnx
