#include "compiler/graph/quantized/linear_forms.h"

#include "compiler/graph/generics.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <cmath>

using namespace mlir;

namespace tegula::quantized {
namespace {

using Form = std::optional<LinearForm>;

/// The ops and views that one search looks at. A residual block takes about 60.
constexpr int kMostSteps = 200;

std::optional<double> numberOf(const LinearForm &form) {
  auto number = dyn_cast_if_present<FloatAttr>(form.parts.empty() ? numberIn(form.shift) : nullptr);
  return number ? std::optional(number.getValueAsDouble()) : std::nullopt;
}

std::optional<double> numberOf(Value scalar) {
  APFloat number(0.0);
  bool isKnown = matchPattern(scalar, m_ConstantFloat(&number)) && !number.isNaN();
  return isKnown ? std::optional(number.convertToDouble()) : std::nullopt;
}

bool isBounded(const LinearForm &form) {
  return std::isfinite(form.lowest) || std::isfinite(form.highest);
}

class Finder {
public:
  Finder(Builder &builder, const llvm::DenseSet<Value> &constants,
         const llvm::DenseSet<Value> &inexact)
      : builder_(builder), constants_(constants), inexact_(inexact), f64_(builder.getF64Type()) {}

  Form ofTensor(Value tensor) {
    if (--budget_ < 0)
      return std::nullopt;
    if (constants_.contains(tensor))
      return getElementTypeOrSelf(tensor).isF32()
                 ? Form({.shift = findShared(builder_, tensor, f64_)})
                 : std::nullopt;
    if (Value yielded = yieldedFor(tensor))
      return ownerOf(yielded) == tensor.getDefiningOp() ? ofElement(yielded) : std::nullopt;
    OpOperand *viewed = viewedOperand(tensor);
    return viewed ? through(*viewed, ofTensor(viewed->get())) : std::nullopt;
  }

private:
  Form ofElement(Value element) {
    if (OpOperand *input = inputOf(element))
      return through(*input, ofTensor(input->get()));
    Operation *op = element.getDefiningOp();
    if (!op || !ownerOf(element) || --budget_ < 0 ||
        !(element.getType().isF32() || element.getType().isInteger()))
      return std::nullopt;
    if (std::optional<double> number = numberOf(element))
      return LinearForm{.shift = uniform(*number, element)};

    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
      return ofIntegers(op);
    if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op))
      return ofArithmetic(op);
    if (isa<arith::MaximumFOp, arith::MinimumFOp>(op))
      for (unsigned side : {0, 1})
        if (std::optional<double> bound = numberOf(op->getOperand(side)))
          return bounded(ofElement(op->getOperand(1 - side)), *bound, isa<arith::MaximumFOp>(op));
    if (auto select = dyn_cast<arith::SelectOp>(op))
      return ofSelect(select);
    if (isa<math::RoundEvenOp>(op))
      return rounded(ofElement(op->getOperand(0)));
    if (!isa<arith::FPToSIOp, arith::TruncIOp>(op) || element.getType().getIntOrFloatBitWidth() < 8)
      return std::nullopt;
    Form form = ofElement(op->getOperand(0));
    return form && form->isRounded ? form : std::nullopt;
  }

  Value uniform(double number, Value element) {
    return sharedByAll(builder_, builder_.getF64FloatAttr(number), ownerOf(element).getNumLoops());
  }

  Form ofIntegers(Operation *conversion) {
    Value integer = conversion->getOperand(0);
    bool isUnsigned = isa<arith::UIToFPOp>(conversion);
    if (Operation *extension = integer.getDefiningOp();
        isa_and_present<arith::ExtUIOp>(extension) ||
        (isa_and_present<arith::ExtSIOp>(extension) && !isUnsigned)) {
      integer = extension->getOperand(0);
      isUnsigned = isa<arith::ExtUIOp>(extension);
    }
    Value result = conversion->getResult(0);
    if (APInt number; matchPattern(integer, m_ConstantInt(&number)))
      return LinearForm{.shift = uniform(number.roundToDouble(!isUnsigned), result)};

    OpOperand *input = inputOf(integer);
    if (!input ||
        !(integer.getType().isInteger(8) || (integer.getType().isInteger(32) && !isUnsigned)))
      return std::nullopt;
    return LinearForm{
        .parts = {{copyView(builder_, *input, input->get()), isUnsigned, uniform(1, result)}},
        .shift = uniform(0, result),
        .isInexact =
            conversion->hasAttr(kInexactAttr) || inexact_.contains(originOf(input->get()))};
  }

  Form ofArithmetic(Operation *op) {
    Form left = ofElement(op->getOperand(0));
    Form right = left ? ofElement(op->getOperand(1)) : std::nullopt;
    if (!left || !right)
      return std::nullopt;
    if (left->parts.empty() && op->hasTrait<OpTrait::IsCommutative>())
      std::swap(left, right);

    bool isScale = isa<arith::MulFOp, arith::DivFOp>(op);
    auto apply = [&](Value first, Value second) {
      return combine(builder_, {first, second}, f64_, [&](Terms x) {
        return isScale ? (isa<arith::MulFOp>(op) ? x[0] * x[1] : x[0] / x[1])
                       : (isa<arith::AddFOp>(op) ? x[0] + x[1] : x[0] - x[1]);
      });
    };
    std::optional<double> number = numberOf(*right);
    if (number == (isScale ? 1 : 0))
      return left;
    if (left->isRounded) {
      left->offset += (isa<arith::SubFOp>(op) ? -1 : 1) * number.value_or(0);
      bool isWhole = number && std::abs(*number) <= UINT16_MAX && *number == std::floor(*number);
      return !isScale && isWhole ? left : std::nullopt;
    }
    if (right->isRounded || isBounded(*right) || (isScale && !right->parts.empty()) ||
        (isBounded(*left) && !moveBounds(*left, op, number)))
      return std::nullopt;

    left->shift = apply(left->shift, right->shift);
    for (LinearForm::Part &part : left->parts)
      if (isScale)
        part.coefficient = apply(part.coefficient, right->shift);
    for (LinearForm::Part part : right->parts) {
      part.coefficient = apply(uniform(0, op->getResult(0)), part.coefficient);
      left->parts.push_back(part);
    }
    left->roundings += right->roundings + (isa<arith::MulFOp>(op) ? 1 : 2);
    left->isInexact |= right->isInexact;
    return left;
  }

  /// Does `op` to the bounds too, if its other operand is one number that keeps their order.
  static bool moveBounds(LinearForm &form, Operation *op, std::optional<double> number) {
    if (!number || !std::isfinite(*number) ||
        (isa<arith::MulFOp, arith::DivFOp>(op) && *number <= 0))
      return false;
    auto other = static_cast<float>(*number);
    for (double *bound : {&form.lowest, &form.highest}) {
      auto own = static_cast<float>(*bound);
      if (isa<arith::MulFOp, arith::DivFOp>(op))
        *bound = isa<arith::MulFOp>(op) ? own * other : own / other;
      else
        *bound = isa<arith::AddFOp>(op) ? own + other : own - other;
    }
    return true;
  }

  static Form bounded(Form form, double bound, bool isLower) {
    if (!form || form->parts.empty() || (form->isRounded && bound != std::floor(bound)))
      return std::nullopt;
    for (double *own : {&form->lowest, &form->highest})
      *own = isLower ? std::max(*own, bound - form->offset) : std::min(*own, bound - form->offset);
    return form;
  }

  static Form rounded(Form form) {
    if (form && !std::exchange(form->isRounded, true))
      for (double *bound : {&form->lowest, &form->highest})
        *bound = std::nearbyint(*bound);
    return form && !form->parts.empty() ? form : std::nullopt;
  }

  /// The selects of a saturating conversion. A form is never a NaN.
  Form ofSelect(arith::SelectOp select) {
    using Predicate = arith::CmpFPredicate;
    auto compare = select.getCondition().getDefiningOp<arith::CmpFOp>();
    if (!compare)
      return std::nullopt;
    Predicate predicate = compare.getPredicate();
    if (predicate == Predicate::UNE && compare.getLhs() == compare.getRhs()) {
      Form tested = ofElement(compare.getLhs());
      return tested && !tested->parts.empty() ? ofElement(select.getFalseValue()) : std::nullopt;
    }
    std::optional<double> bound = numberOf(compare.getRhs());
    if (!bound || select.getTrueValue() != compare.getLhs() ||
        numberOf(select.getFalseValue()) != bound ||
        (predicate != Predicate::OGT && predicate != Predicate::OLT))
      return std::nullopt;
    return bounded(ofElement(compare.getLhs()), *bound, predicate == Predicate::OGT);
  }

  /// From an operand to the result of its op.
  Form through(OpOperand &operand, Form form) {
    if (!form)
      return std::nullopt;
    form->shift = shareThrough(builder_, form->shift, operand);
    for (LinearForm::Part &part : form->parts) {
      part.integers = copyView(builder_, operand, part.integers);
      part.coefficient = shareThrough(builder_, part.coefficient, operand);
      if (!part.coefficient)
        return std::nullopt;
    }
    return form->shift ? form : std::nullopt;
  }

  Builder &builder_;
  const llvm::DenseSet<Value> &constants_;
  const llvm::DenseSet<Value> &inexact_;
  Type f64_;
  int budget_ = kMostSteps;
};

} // namespace

std::optional<LinearForm> findLinearForm(Builder &builder, Value tensor,
                                         const llvm::DenseSet<Value> &constants,
                                         const llvm::DenseSet<Value> &inexact) {
  return Finder(builder, constants, inexact).ofTensor(tensor);
}

} // namespace tegula::quantized
