#include "compiler/kernel/cpu/nibble_lookup.h"

#include "compiler/ir/dialect/kernel_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Matchers.h>

using namespace mlir;

namespace tegula::cpu {
namespace {

constexpr int32_t kTopShift = 28;
constexpr int64_t kValues = 16;

/// The constant in all lanes of a shift's amount, which emitters leave unfolded.
std::optional<int32_t> amountOf(Value value) {
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return static_cast<int32_t>(number.getSExtValue());

  Operation *op = value.getDefiningOp();
  if (isa_and_present<vector::BroadcastOp, arith::IndexCastOp>(op))
    return amountOf(op->getOperand(0));
  auto difference = dyn_cast_if_present<arith::SubIOp>(op);
  if (!difference || !matchPattern(difference.getLhs(), m_Constant()))
    return std::nullopt;
  std::optional<int32_t> right = amountOf(difference.getRhs());
  if (!right)
    return std::nullopt;
  return static_cast<int32_t>(int64_t{*amountOf(difference.getLhs())} - *right);
}

void lookUp(arith::SIToFPOp conversion) {
  ImplicitLocOpBuilder builder(conversion.getLoc(), conversion);
  auto floats = VectorType::get(kValues, builder.getF32Type());
  auto bundles = VectorType::get(kValues, builder.getI32Type());
  Operation *down = conversion.getIn().getDefiningOp();
  if (conversion.getType() != floats || conversion.getIn().getType() != bundles ||
      !isa_and_present<arith::ShRSIOp, arith::ShRUIOp>(down) ||
      amountOf(down->getOperand(1)) != kTopShift)
    return;
  auto up = down->getOperand(0).getDefiningOp<arith::ShLIOp>();
  int32_t left = up ? amountOf(up.getRhs()).value_or(-1) : -1;
  if (left < 0 || left > kTopShift)
    return;

  SmallVector<float> values;
  for (int64_t bits = 0; bits < kValues; ++bits)
    values.push_back(
        static_cast<float>(isa<arith::ShRSIOp>(down) ? llvm::SignExtend64<4>(bits) : bits));
  Value table = arith::ConstantOp::create(builder, builder.getF32VectorAttr(values));
  Value shift =
      arith::ConstantOp::create(builder, DenseElementsAttr::get(bundles, kTopShift - left));
  Value index = arith::ShRUIOp::create(builder, up.getLhs(), shift);
  Value found = tg::IntrinsicOp::create(builder, floats, "llvm.x86.avx512.permvar.sf.512",
                                        "avx512f", ValueRange{table, index});
  conversion.replaceAllUsesWith(found);
  conversion.erase();
}

} // namespace

void lookUpNibbles(func::FuncOp kernel, const Machine &machine) {
  if (machine.has("avx512f"))
    kernel.walk(lookUp);
}

} // namespace tegula::cpu
