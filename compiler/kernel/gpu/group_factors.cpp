#include "compiler/kernel/gpu/group_factors.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/ir/index/views.h"
#include "compiler/kernel/gpu/wide_loads.h"
#include "compiler/schedule/gpu/direct_products.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

int32_t inEachByte(int64_t byte) {
  return static_cast<int32_t>(static_cast<uint32_t>(byte) * 0x01010101U);
}

} // namespace

std::optional<GroupFactors> GroupFactors::of(const ProductReader &reader) {
  const Product &product = reader.product();
  std::optional<RoundedGroups> rounded =
      roundedGroupsOf(withoutReshapes(product.left.operand->get()));
  const std::optional<Decoder> &decoder = reader.decoder();
  if (!rounded || !decoder || !decoder->encoding.whole || decoder->encoding.slots != kStepsInWord ||
      !reader.sumType().isF32() || product.depthSizes.empty() ||
      !product.depthSizes.back().is(rounded->groupSteps) ||
      (rounded->groupSteps != kUnitSteps && rounded->groupSteps != kUnitSteps / 2) ||
      !mod(reader.depth(), kUnitSteps).is(0))
    return std::nullopt;
  return GroupFactors(reader, *rounded);
}

GroupFactors::GroupFactors(const ProductReader &reader, RoundedGroups rounded)
    : reader_(reader), builder_(reader.emitter().builder()),
      hasByteInstructions_(reader.emitter().machine().device == Device::Cuda), rounded_(rounded),
      decoder_(reader.decoder().value_or(Decoder())),
      codes_(decoder_.encoding.whole.value_or(WholeCodes())) {}

void GroupFactors::find(AccessFinder &finder, Index column, Index step, bool wantsPlanes) const {
  Position position = reader_.positionInDecoder(column, step);
  for (OpOperand *input : linalg::GenericOp(decoder_.generic).getDpsInputOperands())
    if (llvm::is_contained(codes_.planes, input->getOperandNumber()) == wantsPlanes)
      finder.read(input->get(), operandPosition(builder_.space(), *input, position));
}

void GroupFactors::findCodes(AccessFinder &finder, Index column, Index step) const {
  find(finder, column, step, /*wantsPlanes=*/true);
}

void GroupFactors::findScales(AccessFinder &finder, Index column, Index step) const {
  find(finder, column, step, /*wantsPlanes=*/false);
}

Value GroupFactors::weights(Index column, Index step) const {
  formula::Builder formulas(builder_.getLoc(), builder_);
  std::optional<Term> codes;
  int64_t lowest = 0;
  for (auto [plane, bits] : llvm::zip_equal(codes_.planes, codes_.planeBits)) {
    Value stored = linalg::GenericOp(decoder_.generic).getBody()->getArgument(plane);
    Term bundle(formulas, reader_.inDecoder(stored, column, step));
    Index shift = floorDiv(mod(step, kBundleBits / bits), kStepsInWord) * bits;
    int64_t known = shift.constant().value_or(-1);
    if (hasByteInstructions_ && codes_.table.size() == 16 && bits == 4 && known >= 0)
      return lookUpByPermutes(bundle, /*isUpper=*/known != 0).value();

    if (known >= 0) {
      bundle =
          known >= lowest ? shiftRightUnsigned(bundle, known - lowest) : bundle << (lowest - known);
    } else {
      Value amount = arith::IndexCastOp::create(builder_, bundle.type(), builder_.valueOf(shift));
      bundle = shiftRightUnsigned(bundle, bundle.with(amount)) << lowest;
    }
    Term part = bundle & inEachByte(((1 << bits) - 1) << lowest);
    codes = codes ? *codes | part : part;
    lowest += bits;
  }
  return (codes_.table.empty() ? *codes ^ inEachByte(codes_.flip) : lookUpBySelects(*codes))
      .value();
}

/// A permute looks up four nibbles in eight entries. So each half of the bundle takes two, and a
/// third for its top bits. The two words of a bundle differ only in a last one.
Term GroupFactors::lookUpByPermutes(Term bundle, bool isUpper) const {
  auto permute = [](Term low, Term high, Term choices) {
    return low.apply<tg::PermuteBytesOp>(high, choices);
  };
  SmallVector<Term> table;
  for (size_t first = 0; first < codes_.table.size(); first += 4) {
    int64_t word = 0;
    for (size_t place = 0; place < 4; ++place)
      word |= (codes_.table[first + place] & UINT8_MAX) << 8 * place;
    table.push_back(constantLike(bundle, word));
  }

  Term entries = bundle & 0x77777777;
  Term halves = (shiftRightUnsigned(bundle, 1) & 0x44444444) | 0x32103210;
  auto lookUpFrom = [&](int64_t firstBit) {
    Term own = shiftRightUnsigned(entries, firstBit);
    Term early = permute(table[0], table[1], own);
    Term late = permute(table[2], table[3], own);
    return permute(early, late, shiftRightUnsigned(halves, firstBit));
  };
  Term first = lookUpFrom(0);
  Term second = lookUpFrom(16);
  return permute(first, second, constantLike(bundle, isUpper ? 0x7531 : 0x6420));
}

/// Each bit of the codes halves the entries that they may stand for, in all four bytes at once.
Term GroupFactors::lookUpBySelects(Term codes) const {
  SmallVector<Term> left;
  for (size_t code = 0; code < size_t{1} << codes_.bits(); ++code)
    left.push_back(constantLike(codes, inEachByte(codes_.table[code % codes_.table.size()])));
  for (int64_t bit = 0; left.size() > 1; ++bit) {
    Term isSet = (shiftRightUnsigned(codes, bit) & inEachByte(1)) * UINT8_MAX;
    for (size_t pair = 0; pair < left.size() / 2; ++pair)
      left[pair] = left[2 * pair] ^ ((left[2 * pair] ^ left[2 * pair + 1]) & isSet);
    left.truncate(left.size() / 2);
  }
  return left.front();
}

Value GroupFactors::inRounded(RoundedGroups::Operand operand, Index row, Index step) const {
  return reader_.inLeft(linalg::GenericOp(rounded_.generic).getBody()->getArgument(operand), row,
                        step);
}

Values GroupFactors::activations(Index row, Index step) const {
  Values words;
  for (int64_t first = 0; first < kStepsInWord; first += rounded_.slots()) {
    Values codes;
    for (int64_t next = first; next < first + rounded_.slots(); ++next)
      codes.push_back(inRounded(RoundedGroups::Codes, row, step + next));
    words.push_back(joinIntoWord(builder_, codes));
  }
  return words;
}

GroupFactors::OfWeights GroupFactors::ofWeights(Index column, Index step) const {
  Value scale = reader_.inDecoder(decoder_.scale, column, step);
  if (!hasOffsets())
    return {scale, nullptr};
  formula::Builder formulas(builder_.getLoc(), builder_);
  Term offset(formulas, reader_.inDecoder(decoder_.offset, column, step));
  return {scale, (codes_.zero == 0 ? offset : offset - offset.with(scale) * codes_.zero).value()};
}

GroupFactors::OfActivations GroupFactors::ofActivations(Index row, Index step) const {
  formula::Builder formulas(builder_.getLoc(), builder_);
  Value scale = inRounded(RoundedGroups::Scales, row, step);
  Term sum(formulas, inRounded(RoundedGroups::Sums, row, step));
  return {scale, (hasOffsets() ? convert(sum, builder_.getF32Type()) : sum * -zero()).value()};
}

Value GroupFactors::addProducts(ValueRange activations, Value weights, Value sum) const {
  if (hasByteInstructions_)
    return tg::DotBytesOp::create(builder_, sum, activations.front(),
                                  hasWideActivations() ? activations.back() : nullptr, weights,
                                  /*left_unsigned=*/false, /*right_unsigned=*/true);

  formula::Builder formulas(builder_.getLoc(), builder_);
  Term total(formulas, sum);
  int64_t bits = rounded_.codeBits;
  for (int64_t step = 0; step < kStepsInWord; ++step) {
    Term word = total.with(activations[step / rounded_.slots()]);
    Term code =
        (word << (kBundleBits - bits - step % rounded_.slots() * bits)) >> (kBundleBits - bits);
    total = total + code * (shiftRightUnsigned(total.with(weights), 8 * step) & UINT8_MAX);
  }
  return total.value();
}

Value GroupFactors::addGroup(Value sum, OfActivations row, OfWeights column, Value total) const {
  Value scaled = arith::MulFOp::create(builder_, sum, column.scale);
  if (column.offset)
    scaled = reader_.multiplyAdd(row.correction, column.offset, scaled);
  return reader_.multiplyAdd(scaled, row.scale, total);
}

} // namespace tegula::gpu
