// Between an integer product and the bytes of the next layer, a program dequantizes, adds a bias
// and perhaps a residual, divides by the next scale, rounds, adds a zero point and saturates. For a
// shallow product that takes longer than the sums. All the constants come together here into one
// multiply-add for each integer (linear_forms.h).
//
// That can move a result by one step where it is all but a tie, as another order of the sum could.
// So it is done only after sums that were of floats, or where it changes no rounding. The constants
// are judged by ops that are evaluated with them. If one fails, the program runs as written.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/quantized/linear_forms.h"
#include "compiler/graph/simplify/tensor_facts.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/dialect/bounded.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula {
namespace {

using namespace quantized;

/// In steps of the result. With larger constants, terms that cancel could leave much of a step.
constexpr double kLargestCoefficient = 64;
constexpr double kLargestShift = 16384;

bool isWorthIt(const LinearForm &form) {
  auto isSum = [](const LinearForm::Part &part) {
    return tensorType(part.integers).getElementType().isInteger(32);
  };
  bool isExact = form.parts.size() == 1 && form.roundings <= 1 && isSum(form.parts.front());
  return form.isRounded && std::abs(form.offset) <= UINT8_MAX &&
         form.lowest + form.offset >= INT8_MIN && form.highest + form.offset <= UINT8_MAX &&
         (form.isInexact || isExact);
}

/// A shared tensor of one element: the largest of the constants, each as a share of its limit.
Value judge(Builder &builder, const LinearForm &form) {
  SmallVector<Value> constants{form.shift};
  for (const LinearForm::Part &part : form.parts)
    constants.push_back(part.coefficient);
  auto all = llvm::to_vector(llvm::seq<unsigned>(tensorType(form.shift).getRank()));
  return reduceShared(builder, constants, all, {builder.getF64FloatAttr(0)}, [](Terms x) {
    Term largest = abs(x[0]) / kLargestShift;
    for (Term coefficient : x.drop_front().drop_back())
      largest = largest.apply<arith::MaximumFOp>(abs(coefficient) / kLargestCoefficient);
    return SmallVector<Term>{x.back().apply<arith::MaximumFOp>(largest)};
  })[0];
}

Value requantize(Builder &builder, const LinearForm &form, Value asWritten) {
  Type f32 = builder.getF32Type();
  auto narrowed = [&](Value constant) {
    return combine(builder, constant, f32, [&](Terms x) { return convert(x[0], f32); });
  };
  SmallVector<Value> inputs{asWritten, narrowed(judge(builder, form)), narrowed(form.shift)};
  for (const LinearForm::Part &part : form.parts)
    inputs.append({part.integers, narrowed(part.coefficient)});

  Value codes = combine(builder, inputs, builder.getI32Type(), [&](Terms x) {
    auto together = [&](OpBuilder &, Location) {
      Term steps = x[2];
      for (auto [number, part] : llvm::enumerate(form.parts))
        steps = widenByte(x[3 + 2 * number], part.isUnsigned, f32)
                    .apply<math::FmaOp>(x[4 + 2 * number], steps);
      steps = roundEven(clamp(steps, form.lowest, form.highest));
      Term code = convert(steps, builder.getI32Type());
      code.value().getDefiningOp()->setAttr(
          kBoundsAttr, builder.getDenseI64ArrayAttr({static_cast<int64_t>(form.lowest),
                                                     static_cast<int64_t>(form.highest)}));
      code = code + static_cast<int64_t>(form.offset);
      scf::YieldOp::create(builder, code.value());
    };
    auto otherwise = [&](OpBuilder &, Location) {
      scf::YieldOp::create(builder, convert(x[0], builder.getI32Type()).value());
    };
    return x[0].with(
        scf::IfOp::create(builder, (x[1] <= 1).value(), together, otherwise).getResult(0));
  });
  Value bytes = combine(builder, codes, builder.getI8Type(),
                        [&](Terms x) { return convert(x[0], builder.getI8Type()); });
  bytes.getDefiningOp()->setAttr(kStoredAttr, builder.getUnitAttr());
  return bytes;
}

} // namespace

LogicalResult shortenRequantizing(ModuleOp module) {
  llvm::DenseSet<Value> constants = findConstantTensors(module);
  SmallVector<Value> candidates;
  module.walk([&](linalg::GenericOp generic) {
    Value bytes = generic.getResult(0);
    Value yielded = yieldedFor(bytes);
    if (yielded && yielded.getType().isInteger(8) && !operandOf(yielded) &&
        !constants.contains(bytes))
      candidates.push_back(bytes);
  });

  llvm::DenseSet<Value> inexact;
  for (Value bytes : candidates) {
    Builder builder(bytes.getLoc(), OpBuilder(bytes.getDefiningOp()->getNextNode()));
    SmallVector<OpOperand *> uses(llvm::make_pointer_range(bytes.getUses()));
    std::optional<LinearForm> form = findLinearForm(builder, bytes, constants, inexact);
    if (!form || !isWorthIt(*form))
      continue;
    Value shorter = castTo(builder, requantize(builder, *form, bytes), tensorType(bytes));
    for (OpOperand *use : uses)
      use->set(shorter);
    if (form->isInexact)
      inexact.insert(originOf(shorter));
  }
  return success();
}

} // namespace tegula
