// Conversions between floats and integers take the same few units as additions. Where a number is
// known to be small, one addition of a large constant both rounds it and leaves it in the low bits.
#include "compiler/ir/dialect/bounded.h"
#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/math/math.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <bit>

using namespace mlir;

namespace tegula {
namespace {

using formula::Term;

/// Its last bit is worth 1.
constexpr float kShifter = 0x1.8p23F;

/// A bounded conversion, plus a constant.
struct SmallInteger {
  Value unrounded;
  int64_t lowest = 0;
  int64_t highest = 0;
  int64_t offset = 0;
};

std::optional<SmallInteger> matchSmall(Value integer) {
  int64_t offset = 0;
  if (auto sum = integer.getDefiningOp<arith::AddIOp>()) {
    auto spread = sum.getRhs().getDefiningOp<vector::BroadcastOp>();
    APInt number;
    if (!matchPattern(spread ? spread.getSource() : sum.getRhs(), m_ConstantInt(&number)) ||
        !number.isSignedIntN(16))
      return std::nullopt;
    offset = number.getSExtValue();
    integer = sum.getLhs();
  }
  auto conversion = integer.getDefiningOp<arith::FPToSIOp>();
  auto rounding = conversion ? conversion.getIn().getDefiningOp<math::RoundEvenOp>() : nullptr;
  auto bounds = rounding ? conversion->getAttrOfType<DenseI64ArrayAttr>(kBoundsAttr) : nullptr;
  if (!bounds || bounds.size() != 2 || !getElementTypeOrSelf(rounding.getType()).isF32() ||
      !getElementTypeOrSelf(integer).isInteger(32))
    return std::nullopt;
  return SmallInteger{rounding.getOperand(), bounds[0] + offset, bounds[1] + offset, offset};
}

/// A byte that is made and turned into a float again, as for a residual, need never be one.
void skipByte(arith::SIToFPOp conversion) {
  Value byte = conversion.getIn();
  auto extension = byte.getDefiningOp<arith::ExtUIOp>();
  auto truncation = (extension ? extension.getIn() : byte).getDefiningOp<arith::TruncIOp>();
  std::optional<SmallInteger> small = truncation ? matchSmall(truncation.getIn()) : std::nullopt;
  int64_t lowest = extension ? 0 : INT8_MIN;
  if (!small || !getElementTypeOrSelf(truncation.getType()).isInteger(8) ||
      !getElementTypeOrSelf(conversion.getType()).isF32() || small->lowest < lowest ||
      small->highest > lowest + UINT8_MAX)
    return;
  formula::Builder builder(conversion.getLoc(), OpBuilder(conversion));
  Term shifted = Term(builder, small->unrounded) + kShifter;
  conversion.replaceAllUsesWith((shifted - (kShifter - static_cast<float>(small->offset))).value());
}

void roundByAdding(arith::FPToSIOp conversion) {
  std::optional<SmallInteger> small = matchSmall(conversion);
  if (!small)
    return;
  formula::Builder builder(conversion.getLoc(), OpBuilder(conversion));
  Term shifted = Term(builder, small->unrounded) + kShifter;
  conversion.replaceAllUsesWith((toBits(shifted) - std::bit_cast<int32_t>(kShifter)).value());
}

} // namespace

void shortenConversions(func::FuncOp kernel) {
  kernel.walk(skipByte);
  kernel.walk(roundByAdding);
}

} // namespace tegula
