#include "compiler/weights/block_formats.h"

#include "compiler/ir/dialect/builders.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/weights/grouped.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

using formula::Term;
using Terms = ArrayRef<Term>;

/// The bytes of one block, as integers of 32 bits.
using ByteAt = function_ref<Term(Term index)>;

/// Something that a block has for each `period` of its weights.
struct Field {
  int64_t period;
  /// 16 is a float.
  int64_t bits;
  int64_t firstByte;
  /// Fields of under a byte fill the lowest bits of so many bytes in a row, then their next bits,
  /// and so on. Then come the next such bytes.
  int64_t runBytes = 1;
  /// For a field that is stored in no such order. It may leave higher bits set.
  Term (*read)(Term number, ByteAt byteAt) = nullptr;
};

struct Format {
  std::string_view name;
  std::vector<Field> fields;
  /// Takes the fields.
  Term (*weight)(Terms);
};

Term asInteger(Term x) {
  Type i32 = x.builder().getI32Type();
  return x.with(x.builder().createOrFold<arith::IndexCastOp>(i32, x.value()));
}

Term asFloat(Term x) {
  return convert(x, x.builder().getF32Type());
}

Term quotient(Term x, int64_t divisor) {
  return x.apply<arith::DivUIOp>(constantLike(x, divisor));
}

Term remainder(Term x, int64_t divisor) {
  return x.apply<arith::RemUIOp>(constantLike(x, divisor));
}

constexpr CodeTable kNonLinear = {-127, -104, -83, -65, -49, -35, -22, -10,
                                  1,    13,   25,  38,  53,  69,  89,  113};
/// Twice the values of a 4-bit float.
constexpr CodeTable kFourBitFloats = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/// Half of 2 to the power `exponent - 127`.
Term halfOfPower(Term exponent) {
  Term biased = unsignedOf(exponent);
  return fromBits(select(biased < 2, 0x200000 << (biased & 1), (biased - 1) << 23));
}

/// Q4_K and Q5_K have a scale and a minimum of 6 bits for each of 8 groups, in the 12 bytes from 4
/// on. This gives the scale, with the minimum above it.
Term readScaleAndMinimum(Term group, ByteAt byteAt) {
  Term place = remainder(group, 4);
  Term scale = byteAt(place + 4);
  Term minimum = byteAt(place + 8);
  Term nibbles = byteAt(place + 12);
  Term isEarly = asInteger(group) < 4;
  scale = select(isEarly, scale & 63, (nibbles & 15) | ((scale >> 6) << 4));
  minimum = select(isEarly, minimum & 63, (nibbles >> 4) | ((minimum >> 6) << 4));
  return scale | (minimum << 6);
}

Term readTopOfMinimum(Term group, ByteAt byteAt) {
  return readScaleAndMinimum(group, byteAt) >> 8;
}

/// Takes the fields of both, which start with two floats and the two fields above.
Term scaleTwice(Terms x, Term code) {
  Term both = joinPlanes(x[2], x[3]);
  Term scale = asFloat(x[0]) * asFloat(both & 63);
  Term minimum = asFloat(x[1]) * asFloat(both >> 6);
  return scale * asFloat(code) - minimum;
}

Term scaled(Term scale, Term number) {
  Term factor = asFloat(scale);
  return factor * asFloat(number);
}

std::vector<Format> makeFormats() {
  auto half = [](int64_t period, int64_t byte) { return Field{period, 16, byte}; };
  auto nibbles = [](int64_t byte, int64_t runBytes = 16) { return Field{1, 4, byte, runBytes}; };
  Field scales{32, 8, 4, 1, readScaleAndMinimum};
  Field minima{32, 4, 4, 1, readTopOfMinimum};
  return {
      {"Q4_0",
       {half(32, 0), nibbles(2)},
       [](Terms x) { return scaled(x[0], unsignedOf(x[1]) - 8); }},
      {"Q4_1",
       {half(32, 0), half(32, 2), nibbles(4)},
       [](Terms x) {
         Term product = scaled(x[0], unsignedOf(x[2]));
         return product + asFloat(x[1]);
       }},
      {"Q5_0",
       {half(32, 0), nibbles(6), {1, 1, 2}},
       [](Terms x) { return scaled(x[0], joinPlanes(x[1], x[2]) - 16); }},
      {"Q5_1",
       {half(32, 0), half(32, 2), nibbles(8), {1, 1, 4}},
       [](Terms x) {
         Term product = scaled(x[0], joinPlanes(x[2], x[3]));
         return product + asFloat(x[1]);
       }},
      {"Q8_0", {half(32, 0), {1, 8, 2}}, [](Terms x) { return scaled(x[0], x[1]); }},
      {"Q2_K",
       {half(256, 80), half(256, 82), {16, 8, 0}, {1, 2, 16, 32}},
       [](Terms x) {
         Term both = unsignedOf(x[2]);
         Term minimum = scaled(x[1], both >> 4);
         Term scale = scaled(x[0], both & 15);
         return scaled(scale, unsignedOf(x[3])) - minimum;
       }},
      {"Q3_K",
       {half(256, 108), {16, 4, 96, 8}, {16, 2, 104, 4}, {1, 2, 32, 32}, {1, 1, 0, 32}},
       [](Terms x) {
         Term scale = scaled(x[0], joinPlanes(x[1], x[2]) - 32);
         return scaled(scale, joinPlanes(x[3], x[4]) - 4);
       }},
      {"Q4_K",
       {half(256, 0), half(256, 2), scales, minima, nibbles(16, 32)},
       [](Terms x) { return scaleTwice(x, unsignedOf(x[4])); }},
      {"Q5_K",
       {half(256, 0), half(256, 2), scales, minima, nibbles(48, 32), {1, 1, 16, 32}},
       [](Terms x) { return scaleTwice(x, joinPlanes(x[4], x[5])); }},
      {"Q6_K",
       {half(256, 208), {16, 8, 192}, nibbles(0, 64), {1, 2, 128, 32}},
       [](Terms x) {
         Term scale = scaled(x[0], x[1]);
         return scaled(scale, joinPlanes(x[2], x[3]) - 32);
       }},
      {"IQ4_NL",
       {half(32, 0), nibbles(2)},
       [](Terms x) { return scaled(x[0], lookUpCode(x[1], kNonLinear)); }},
      {"IQ4_XS",
       {half(256, 0), {32, 4, 4}, {32, 2, 2}, nibbles(8)},
       [](Terms x) {
         Term scale = scaled(x[0], joinPlanes(x[1], x[2]) - 32);
         return scaled(scale, lookUpCode(x[3], kNonLinear));
       }},
      {"MXFP4",
       {{32, 8, 0}, nibbles(1)},
       [](Terms x) {
         Term scale = halfOfPower(x[0]);
         return scaled(scale, lookUpCode(x[1], kFourBitFloats));
       }},
  };
}

Term readField(const Field &field, Term number, ByteAt byteAt) {
  if (field.read)
    return field.read(number, byteAt);
  if (field.bits == 16) {
    Term low = byteAt(constantLike(number, field.firstByte));
    return low | (byteAt(constantLike(number, field.firstByte + 1)) << 8);
  }
  int64_t inRun = field.runBytes * 8 / field.bits;
  Term start = quotient(number, inRun) * field.runBytes;
  Term byte = byteAt(start + remainder(number, field.runBytes) + field.firstByte);
  return byte >> asInteger(quotient(remainder(number, inRun), field.runBytes) * field.bits);
}

/// A tensor with a row for each block, and a column for each of its fields.
Value unpackField(ImplicitLocOpBuilder &builder, Value blocks, int64_t weights,
                  const Field &field) {
  Type bits = builder.getIntegerType(field.bits);
  Type element = field.bits == 16 ? builder.getF16Type() : bits;
  auto body = [&](ValueRange) {
    formula::Builder formulas(builder.getLoc(), builder);
    Value block = linalg::IndexOp::create(formulas, 0);
    auto byteAt = [&](Term index) {
      std::array position{block, index.value()};
      return unsignedOf(index.with(tensor::ExtractOp::create(formulas, blocks, position)));
    };
    Term read = readField(field, Term(formulas, linalg::IndexOp::create(formulas, 1)), byteAt);
    return formulas.createOrFold<arith::BitcastOp>(element, convert(read, bits).value());
  };
  std::array shape{tensorType(blocks).getDimSize(0), weights / field.period};
  return makeElementwise(builder, shape, element, {}, {}, body).getResult(0);
}

} // namespace

Value readBlocks(ImplicitLocOpBuilder &builder, Value blocks, const runtime::BlockType &blockType,
                 RankedTensorType type) {
  static const std::vector<Format> kFormats = makeFormats();
  const Format &format = *std::ranges::find(kFormats, blockType.name, &Format::name);

  // The weights are seen as blocks of groups of steps, so that each field is a plain broadcast.
  int64_t groupSteps = blockType.weights;
  for (const Field &field : format.fields)
    if (field.period > 1)
      groupSteps = std::min(groupSteps, field.period);
  std::array shape{tensorType(blocks).getDimSize(0), blockType.weights / groupSteps, groupSteps};

  SmallVector<Value> fields;
  SmallVector<AffineMap> maps;
  for (const Field &field : format.fields) {
    size_t rank = field.period == 1 ? 3 : field.period == groupSteps ? 2 : 1;
    fields.push_back(reshape(builder, unpackField(builder, blocks, blockType.weights, field),
                             ArrayRef(shape).take_front(rank)));
    maps.push_back(builder.getMultiDimIdentityMap(shape.size()).getMajorSubMap(rank));
  }

  auto body = [&](ValueRange arguments) {
    formula::Builder formulas(builder.getLoc(), builder);
    auto terms = llvm::map_to_vector(arguments, [&](Value x) { return Term(formulas, x); });
    return convert(format.weight(terms), type.getElementType()).value();
  };
  Value weights =
      makeElementwise(builder, shape, type.getElementType(), fields, maps, body).getResult(0);
  return reshape(builder, weights, type.getShape());
}

} // namespace tegula
