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
constexpr std::array kBundledBits = {2, 4};

constexpr auto kNumbers = std::to_array<std::pair<StringLiteral, int64_t Encoding::*>>({
    {"code_bits", &Encoding::codeBits},
    {"codes_in_bundle", &Encoding::codesInBundle},
    {"panel_columns", &Encoding::panelColumns},
});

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
  decoder->setAttr(kEncodingAttr, fields.getDictionary(builder.getContext()));
}

/// The text of a form may have been edited, so this skips whatever is malformed.
std::optional<Decoder> decoderOf(Value weights) {
  auto generic = weights.getDefiningOp<linalg::GenericOp>();
  auto fields = generic ? generic->getAttrOfType<DictionaryAttr>(kEncodingAttr) : nullptr;
  if (!fields || !yieldedFor(weights))
    return std::nullopt;

  Decoder decoder{generic, {.isPlain = fields.contains("plain")}, {}, {}};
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
  return decoder;
}

} // namespace tegula
