#include "compiler/weights/encoding.h"

#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

/// The integers that are stored in bundles.
constexpr std::array kBundledBits = {1, 2, 4};

constexpr auto kNumbers = std::to_array<std::pair<StringLiteral, int64_t Encoding::*>>({
    {"code_bits", &Encoding::codeBits},
    {"codes_in_bundle", &Encoding::codesInBundle},
    {"slots", &Encoding::slots},
    {"panel_columns", &Encoding::panelColumns},
});

constexpr StringLiteral kRoundedGroupsField = "rounded_groups";

DictionaryAttr describe(Builder &builder, const WholeCodes &whole) {
  return builder.getDictionaryAttr({
      {"planes", builder.getDenseI64ArrayAttr(whole.planes)},
      {"plane_bits", builder.getDenseI64ArrayAttr(whole.planeBits)},
      {"table", builder.getDenseI64ArrayAttr(whole.table)},
      {"flip_zero_largest", builder.getDenseI64ArrayAttr({whole.flip, whole.zero, whole.largest})},
  });
}

std::optional<WholeCodes> readWholeCodes(linalg::GenericOp decoder, DictionaryAttr fields) {
  auto list = [&](StringRef name) {
    auto numbers = fields ? fields.getAs<DenseI64ArrayAttr>(name) : nullptr;
    return numbers ? llvm::to_vector(numbers.asArrayRef()) : SmallVector<int64_t>();
  };
  SmallVector<int64_t> numbers = list("flip_zero_largest");
  if (numbers.size() != 3)
    return std::nullopt;

  WholeCodes whole{list("planes"), list("plane_bits"), numbers[0],
                   list("table"),  numbers[1],         numbers[2]};
  auto isPlane = [&](int64_t operand, int64_t bits) {
    return operand >= 0 && operand < decoder.getNumDpsInputs() &&
           decoder.getBody()->getArgument(operand).getType().isInteger(kBundleBits) &&
           (bits == 8 || llvm::is_contained(kBundledBits, bits));
  };
  bool isSound = !whole.planes.empty() &&
                 llvm::all_of_zip(whole.planes, whole.planeBits, isPlane) && whole.bits() <= 8 &&
                 whole.table.size() <= 16;
  return isSound ? std::optional(whole) : std::nullopt;
}

DictionaryAttr fieldsOf(Value tensor) {
  auto generic = tensor.getDefiningOp<linalg::GenericOp>();
  return generic && yieldedFor(tensor) ? generic->getAttrOfType<DictionaryAttr>(kEncodingAttr)
                                       : nullptr;
}

} // namespace

Encoding encodingOfCodes(Type code, int64_t depth, int64_t stepsAtOnce) {
  for (int bits : kBundledBits)
    if (code.isInteger(bits) && depth % (kBundleBits / bits) == 0)
      return {.codeBits = bits, .codesInBundle = kBundleBits / bits};
  int64_t bits = 8 * elementSizeBytes(code);
  bool isBundled = bits <= 16 && code.isIntOrFloat() && bits == code.getIntOrFloatBitWidth() &&
                   bits * stepsAtOnce <= 2 * kBundleBits && depth % stepsAtOnce == 0;
  return {.codeBits = bits, .codesInBundle = isBundled ? stepsAtOnce : 1};
}

void setEncoding(linalg::GenericOp decoder, const Encoding &encoding) {
  Builder builder(decoder);
  NamedAttrList fields;
  for (auto [name, member] : kNumbers)
    fields.set(name, builder.getI64IntegerAttr(encoding.*member));
  if (encoding.isPlain)
    fields.set("plain", builder.getUnitAttr());
  if (encoding.isBare)
    fields.set("bare", builder.getUnitAttr());
  if (encoding.scaleOperand) {
    fields.set("scale_operand", builder.getI64IntegerAttr(*encoding.scaleOperand));
    fields.set("group_dimensions", builder.getDenseI64ArrayAttr(encoding.groupDimensions));
  }
  if (encoding.whole)
    fields.set("whole", describe(builder, *encoding.whole));
  decoder->setAttr(kEncodingAttr, fields.getDictionary(builder.getContext()));
}

/// The text of a form may have been edited, so this skips whatever is malformed.
std::optional<Decoder> decoderOf(Value weights) {
  DictionaryAttr fields = fieldsOf(weights);
  if (!fields || fields.contains(kRoundedGroupsField))
    return std::nullopt;

  auto generic = weights.getDefiningOp<linalg::GenericOp>();
  Decoder decoder{generic, {.isPlain = fields.contains("plain")}, {}, {}, {}};
  for (auto [name, member] : kNumbers) {
    auto number = fields.getAs<IntegerAttr>(name);
    decoder.encoding.*member = std::max<int64_t>(
        number ? static_cast<int64_t>(number.getValue().getLimitedValue(INT16_MAX)) : 1, 1);
  }

  decoder.encoding.isBare =
      fields.contains("bare") && generic.getNumDpsInputs() == 1 &&
      generic.getBody()->getArgument(0).getType().isInteger(decoder.encoding.bundleBits());

  auto operand = fields.getAs<IntegerAttr>("scale_operand");
  auto dimensions = fields.getAs<DenseI64ArrayAttr>("group_dimensions");
  auto scaling = yieldedFor(weights).getDefiningOp<arith::MulFOp>();
  if (operand && dimensions && scaling) {
    unsigned number = operand.getValue().getLimitedValue(1);
    decoder.encoding.scaleOperand = number;
    decoder.encoding.groupDimensions.assign(dimensions.asArrayRef());
    decoder.scale = scaling->getOperand(number);
    decoder.unscaled = scaling->getOperand(1 - number);
  }

  if (auto whole = readWholeCodes(generic, fields.getAs<DictionaryAttr>("whole"))) {
    auto sum = yieldedFor(weights).getDefiningOp<arith::AddFOp>();
    scaling = sum ? sum.getLhs().getDefiningOp<arith::MulFOp>() : scaling;
    if (scaling && scaling.getType().isF32()) {
      decoder.encoding.whole = std::move(whole);
      decoder.scale = scaling.getLhs();
      decoder.offset = sum ? sum.getRhs() : Value();
    }
  }
  return decoder;
}

void markRoundedGroups(linalg::GenericOp generic, int64_t groupSteps) {
  Builder builder(generic);
  generic->setAttr(
      kEncodingAttr,
      builder.getDictionaryAttr({{kRoundedGroupsField, builder.getI64IntegerAttr(groupSteps)}}));
}

std::optional<RoundedGroups> roundedGroupsOf(Value activations) {
  DictionaryAttr fields = fieldsOf(activations);
  auto steps = fields ? fields.getAs<IntegerAttr>(kRoundedGroupsField) : nullptr;
  auto generic = activations.getDefiningOp<linalg::GenericOp>();
  if (!steps || generic.getNumDpsInputs() != RoundedGroups::Sums + 1)
    return std::nullopt;

  TypeRange types = generic.getBody()->getArgumentTypes();
  Type code = types[RoundedGroups::Codes];
  if (!(code.isInteger(8) || code.isInteger(16)) || !types[RoundedGroups::Scales].isF32() ||
      !types[RoundedGroups::Sums].isInteger(32))
    return std::nullopt;
  return RoundedGroups{generic, static_cast<int64_t>(steps.getValue().getLimitedValue(INT16_MAX)),
                       code.getIntOrFloatBitWidth()};
}

} // namespace tegula
