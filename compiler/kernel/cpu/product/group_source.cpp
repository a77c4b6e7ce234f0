#include "compiler/kernel/cpu/product/group_source.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/cpu/product/multiplier.h"
#include "compiler/kernel/cpu/product/prefetcher.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

using formula::Term;

constexpr int64_t kTableBytes = 16;

/// The intrinsic and the feature that look up each 16 bytes of a register in those of another.
std::pair<StringRef, StringRef> byteShuffleOf(const Machine &machine) {
  if (machine.multipliesByLane)
    return {"llvm.aarch64.neon.tbl1", "neon"};
  if (machine.vectorBytes == 64)
    return {"llvm.x86.avx512.pshuf.b.512", "avx512bw"};
  if (machine.vectorBytes == 32)
    return {"llvm.x86.avx2.pshuf.b", "avx2"};
  return {"llvm.x86.ssse3.pshuf.b.128", "ssse3"};
}

} // namespace

GroupSource::GroupSource(ProductBlock &block)
    : block_(block), builder_(block.builder), decoder_(block.plan.decoder.value_or(Decoder())),
      codes_(decoder_.encoding.whole.value_or(WholeCodes())), slots_(decoder_.encoding.slots),
      operandCount_(block.schedule.blockSteps / slots_) {
  if (groupDotInstructions()[block.schedule.groupDot].form ==
          GroupDotInstruction::Form::AccumulatesSigned &&
      codes_.largest > INT8_MAX)
    bias_ = -INT8_MIN;
  zero_ = codes_.zero - bias_;
  if (!block.schedule.unpacksGroups)
    return;
  Index count = block.space.constant(block.schedule.blockRuns * block.schedule.registers.columns());
  operands_ = block.emitter.scratch(builder_.getI32Type(), count * operandCount_);
  factors_ = block.emitter.scratch(builder_.getF32Type(), count * (decoder_.offset ? 2 : 1));
}

void GroupSource::startStrip(const Strip &strip, bool unpacks) {
  isUnpacked_ = unpacks;
  if (!unpacks)
    return;
  Prefetcher prefetcher(block_, strip, block_.zero());
  builder_.loop(block_.runs.count, [&](Index group) {
    prefetcher.requestGroups(group);
    for (int64_t vector = 0; vector < strip.vectors; ++vector) {
      for (int64_t number = 0; number < operandCount_; ++number)
        builder_.store(operands_, placeOf(vector, group, number, operandCount_),
                       decodeOperand(strip, vector, group, number));
      auto [scale, offset] = decodeFactors(strip, vector, group);
      builder_.store(factors_, placeOf(vector, group, 0, offset ? 2 : 1), scale);
      if (offset)
        builder_.store(factors_, placeOf(vector, group, 1, 2), offset);
    }
  });
}

Value GroupSource::operand(const Strip &strip, int64_t vector, Index group, int64_t number) {
  return isUnpacked_ ? builder_.load(operands_, placeOf(vector, group, number, operandCount_))
                     : decodeOperand(strip, vector, group, number);
}

GroupSource::Factors GroupSource::factors(const Strip &strip, int64_t vector, Index group) {
  if (!isUnpacked_)
    return decodeFactors(strip, vector, group);
  auto load = [&](int64_t number) {
    return builder_.load(factors_, placeOf(vector, group, number, decoder_.offset ? 2 : 1));
  };
  Value scale = load(0);
  return {scale, decoder_.offset ? load(1) : nullptr};
}

Index GroupSource::placeOf(int64_t vector, Index group, int64_t number, int64_t count) const {
  return (group * count + number) * block_.schedule.registers.columns() + block_.lanesOf(vector);
}

Value GroupSource::valueInDecoder(Value wanted, const Strip &strip, int64_t vector, Depth depth) {
  VectorBuilder::Scope masked(builder_, strip.maskOf(vector));
  Position loops = block_.loopsAt(block_.zero(), strip.first + block_.lanesOf(vector), depth);
  return builder_.spread(block_.emitter.generator().bodyValue(
      decoder_.generic, block_.plan.positionInDecoder(loops), wanted));
}

int32_t GroupSource::inEachSlot(int64_t bits) const {
  return static_cast<int32_t>(
      APInt::getSplat(kBundleBits, APInt(kBundleBits / slots_, bits)).getSExtValue());
}

Value GroupSource::decodeOperand(const Strip &strip, int64_t vector, Index group, int64_t number) {
  Index step = block_.space.constant(number * slots_);
  Index first = (block_.runs.begin + group) * block_.schedule.blockSteps + step;
  formula::Builder formulas(builder_.getLoc(), builder_);
  std::optional<Term> codes;
  int64_t lowest = 0;
  for (auto [plane, bits] : llvm::zip_equal(codes_.planes, codes_.planeBits)) {
    Term bundles(formulas, valueInDecoder(decoder_.generic.getBody()->getArgument(plane), strip,
                                          vector, {group, step}));
    // A group may be shorter than a bundle, and then has no fixed place in it.
    Index shift = floorDiv(mod(first, kBundleBits / bits), slots_) * bits;
    if (int64_t known = shift.constant().value_or(-1); known >= 0) {
      bundles = known >= lowest ? shiftRightUnsigned(bundles, known - lowest)
                                : bundles << (lowest - known);
    } else {
      Value amount =
          arith::IndexCastOp::create(builder_, builder_.getI32Type(), builder_.valueOf(shift));
      bundles = shiftRightUnsigned(bundles, bundles.with(builder_.spread(amount))) << lowest;
    }
    Term part = bundles & inEachSlot(((1 << bits) - 1) << lowest);
    codes = codes ? *codes | part : part;
    lowest += bits;
  }
  return (codes_.table.empty() ? *codes ^ inEachSlot(codes_.flip ^ bias_) : lookUp(*codes)).value();
}

Term GroupSource::lookUp(Term codes) const {
  const Machine &machine = block_.emitter.machine();
  SmallVector<int8_t> entries;
  for (int64_t byte = 0; byte < machine.vectorBytes; ++byte)
    entries.push_back(
        static_cast<int8_t>(codes_.table[byte % kTableBytes % codes_.table.size()] - bias_));

  Value keys = recastLanes(builder_, codes.value(), 8);
  Value table = arith::ConstantOp::create(
      builder_, DenseElementsAttr::get(cast<VectorType>(keys.getType()), ArrayRef(entries)));
  auto [intrinsic, feature] = byteShuffleOf(machine);
  Value found = tg::IntrinsicOp::create(builder_, keys.getType(), intrinsic, feature,
                                        ValueRange{table, keys});
  return codes.with(recastLanes(builder_, found, kBundleBits)) & inEachSlot(UINT8_MAX);
}

GroupSource::Factors GroupSource::decodeFactors(const Strip &strip, int64_t vector, Index group) {
  Value scale = valueInDecoder(decoder_.scale, strip, vector, {group, block_.zero()});
  if (!decoder_.offset)
    return {scale, nullptr};

  formula::Builder formulas(builder_.getLoc(), builder_);
  Term offset(formulas, valueInDecoder(decoder_.offset, strip, vector, {group, block_.zero()}));
  return {scale, (zero_ == 0 ? offset : offset - offset.with(scale) * zero_).value()};
}

} // namespace tegula::cpu
