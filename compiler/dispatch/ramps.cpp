#include "compiler/dispatch/ramps.h"

#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/constants.h"

#include <llvm/Support/Endian.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

/// Attention over fewer keys skips none.
constexpr int64_t kShortestRamp = 32;

/// Its numbers wrap around, as those of its type do.
struct Ramp {
  unsigned dimension;
  uint64_t first;
  uint64_t step;
};

template <typename Word>
std::optional<Ramp> rampOf(ArrayRef<char> bytes, unsigned dimension) {
  auto element = [&](size_t number) {
    return llvm::support::endian::read<Word, llvm::endianness::little>(
        &bytes[number * sizeof(Word)]);
  };
  Word step = element(1) - element(0);
  for (size_t number = 2; number < bytes.size() / sizeof(Word); ++number)
    if (element(number) - element(number - 1) != step)
      return std::nullopt;
  return Ramp{dimension, element(0), step};
}

std::optional<Ramp> rampOf(arith::ConstantOp constant) {
  auto type = dyn_cast<RankedTensorType>(constant.getType());
  if (!type || type.getNumElements() < kShortestRamp ||
      !(type.getElementType().isInteger(32) || type.getElementType().isInteger(64)))
    return std::nullopt;
  unsigned dimension = llvm::find(type.getShape(), type.getNumElements()) - type.getShape().begin();
  ConstantBytes bytes(cast<ElementsAttr>(constant.getValue()));
  if (dimension == type.getRank() || bytes.isSplat())
    return std::nullopt;
  return type.getElementType().isInteger(32) ? rampOf<uint32_t>(bytes.data(), dimension)
                                             : rampOf<uint64_t>(bytes.data(), dimension);
}

Value compute(const Ramp &ramp, RankedTensorType type, Operation *before) {
  ImplicitLocOpBuilder builder(before->getLoc(), before);
  Type element = type.getElementType();
  auto body = [&](OpBuilder &, Location, ValueRange) {
    auto number = [&](uint64_t bits) {
      APInt value(element.getIntOrFloatBitWidth(), bits);
      return arith::ConstantOp::create(builder, builder.getIntegerAttr(element, value));
    };
    Value index = linalg::IndexOp::create(builder, ramp.dimension);
    index = arith::IndexCastOp::create(builder, element, index);
    Value distance = builder.createOrFold<arith::MulIOp>(index, number(ramp.step));
    linalg::YieldOp::create(builder,
                            builder.createOrFold<arith::AddIOp>(distance, number(ramp.first)));
  };
  Value empty = tensor::EmptyOp::create(builder, type, ValueRange());
  SmallVector<utils::IteratorType> loops(type.getRank(), utils::IteratorType::parallel);
  return linalg::GenericOp::create(builder, type, ValueRange(), empty,
                                   builder.getMultiDimIdentityMap(type.getRank()), loops, body)
      .getResult(0);
}

} // namespace

void computeRamps(ModuleOp module) {
  module.walk([](arith::ConstantOp constant) {
    std::optional<Ramp> ramp = rampOf(constant);
    if (!ramp)
      return;
    for (OpOperand &use : llvm::make_early_inc_range(constant->getUses())) {
      auto reader = dyn_cast<linalg::GenericOp>(use.getOwner());
      if (reader && !isReduction(reader) && reader.isDpsInput(&use))
        use.set(compute(*ramp, cast<RankedTensorType>(constant.getType()), reader));
    }
  });
}

} // namespace tegula
