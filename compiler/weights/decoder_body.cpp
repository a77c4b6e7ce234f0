#include "compiler/weights/decoder_body.h"

#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {

Value DecoderBody::integer(int64_t number, int64_t bits) {
  return arith::ConstantIntOp::create(builder_, number, bits);
}

/// `Encoding::shiftOf`, for an index that is not known yet.
Value DecoderBody::shiftOf(const Encoding &encoding, Value place) {
  auto index = [&](int64_t value) { return arith::ConstantIndexOp::create(builder_, value); };
  Value code = arith::RemUIOp::create(builder_, place, index(encoding.codesInBundle));
  if (encoding.slots == 1)
    return arith::MulIOp::create(builder_, code, index(encoding.codeBits));

  Value slot = arith::RemUIOp::create(builder_, code, index(encoding.slots));
  Value within = arith::DivUIOp::create(builder_, code, index(encoding.slots));
  slot = arith::MulIOp::create(builder_, slot, index(kBundleBits / encoding.slots));
  within = arith::MulIOp::create(builder_, within, index(encoding.codeBits));
  return arith::AddIOp::create(builder_, slot, within);
}

void DecoderBody::addBundledLeaf(size_t number, Value bundle, Value place) {
  Encoding encoding = found_.encodingOf(found_.nodes[number]);
  Value shift = arith::IndexCastOp::create(builder_, bundle.getType(), shiftOf(encoding, place));
  Value code = arith::TruncIOp::create(builder_, builder_.getIntegerType(encoding.codeBits),
                                       arith::ShRUIOp::create(builder_, bundle, shift));
  elements_[number] = builder_.createOrFold<arith::BitcastOp>(
      getElementTypeOrSelf(found_.nodes[number].tensor), code);
  if (encoding.bundleBits() != kBundleBits)
    return;
  Value rest = arith::SubIOp::create(builder_, integer(kBundleBits - encoding.codeBits), shift);
  atTop_[code] = arith::ShLIOp::create(builder_, bundle, rest);
}

Value DecoderBody::elementOf(size_t number) {
  if (elements_[number])
    return elements_[number];
  const Dequantization::Node &node = found_.nodes[number];
  auto generic = node.tensor.getDefiningOp<linalg::GenericOp>();
  if (!generic)
    return elementOf(node.inputs.front());

  IRMapping copies;
  for (auto [operand, input] : llvm::zip_equal(mappedOperands(generic), node.inputs))
    copies.map(generic.getMatchingBlockArgument(operand), elementOf(input));
  for (Operation &op : generic.getBody()->without_terminator())
    if (Value converted = convertFromBundle(op, copies))
      copies.map(op.getResult(0), converted);
    else
      builder_.clone(op, copies);
  return elements_[number] =
             copies.lookupOrDefault(generic.getBody()->getTerminator()->getOperand(0));
}

/// `value` extended to 32 bits, if it is a code from a bundle or an extension of one. Null
/// otherwise.
Value DecoderBody::extended(Value value, bool isSigned) {
  if (Value atTop = atTop_.lookup(value)) {
    Value shift = integer(kBundleBits - value.getType().getIntOrFloatBitWidth());
    return isSigned ? Value(arith::ShRSIOp::create(builder_, atTop, shift))
                    : Value(arith::ShRUIOp::create(builder_, atTop, shift));
  }
  if (auto extension = value.getDefiningOp<arith::ExtUIOp>())
    return extended(extension.getIn(), false);
  auto extension = value.getDefiningOp<arith::ExtSIOp>();
  return extension && isSigned ? extended(extension.getIn(), true) : nullptr;
}

/// Does the conversion `op` of such a code in 32 bits, or gives null. Vectors of narrower integers
/// would be pushed together only to be spread out again.
Value DecoderBody::convertFromBundle(Operation &op, const IRMapping &copies) {
  bool isSigned = isa<arith::SIToFPOp, arith::ExtSIOp>(op);
  if (!isSigned && !isa<arith::UIToFPOp, arith::ExtUIOp>(op))
    return nullptr;
  Type type = op.getResult(0).getType();
  if (type.isInteger() && !type.isInteger(32))
    return nullptr;

  Value wide = extended(copies.lookupOrDefault(op.getOperand(0)), isSigned);
  return wide && !type.isInteger() ? arith::SIToFPOp::create(builder_, type, wide) : wide;
}

} // namespace tegula
