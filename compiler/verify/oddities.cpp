#include "compiler/verify/oddities.h"

#include "compiler/verify/reference/scalar_ops.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula::verify {

std::optional<int64_t> OddityTracker::Oddity::findIn(const reference::Datum &datum) const {
  auto isOdd = [&](const reference::Number &number) {
    return test(number.real) || test(number.imaginary);
  };
  const auto *tensor = std::get_if<Tensor>(&datum);
  if (!tensor)
    return isOdd(std::get<reference::Number>(datum)) ? std::optional<int64_t>(0) : std::nullopt;

  for (int64_t offset = 0; offset < tensor->size() && !tensor->element().isInteger(); ++offset)
    if (isOdd(tensor->load(offset)))
      return offset;
  return std::nullopt;
}

void OddityTracker::inspectArguments(func::FuncOp function, const Tensors &arguments) {
  for (Oddity &oddity : oddities_) {
    for (auto [number, argument] : llvm::enumerate(arguments)) {
      std::optional<int64_t> offset = oddity.isFound ? std::nullopt : oddity.findIn(argument);
      if (!offset)
        continue;
      remarks_.push_back({function.getArgument(number).getLoc(),
                          runtime::concat(oddity.name, " first appears in argument ", number,
                                          ", at ", describePosition(argument, *offset))});
      oddity.isFound = true;
    }
  }
}

/// The earliest tensor of the kernel on the way to that result which holds the oddity. Null if it
/// comes from a constant or from state.
Value OddityTracker::traceBack(const Oddity &oddity, const KernelCall &call, unsigned result) {
  func::FuncOp kernel = call.kernel;
  Operation *end = kernel.front().getTerminator();
  auto scope = interpreter_.runUntil(kernel, call.arguments, end, /*keepsAll=*/true);
  Value value = end->getOperand(result);

  while (scope.ok() && value.getDefiningOp() && !value.getDefiningOp<arith::ConstantOp>()) {
    Value source;
    bool usesConstant = false;
    value.getDefiningOp()->walk([&](Operation *op) {
      for (Value operand : op->getOperands()) {
        Operation *maker = operand.getDefiningOp();
        std::optional<reference::Number> scalar =
            maker ? reference::scalarConstantOf(maker) : std::nullopt;
        bool isTensor =
            isa<ShapedType>(operand.getType()) && operand.getParentBlock() == end->getBlock();
        if (scalar)
          usesConstant |= oddity.findIn(*scalar) && !isa<arith::CmpFOp>(op);
        else if (isTensor && (!source || source.getDefiningOp<arith::ConstantOp>()) &&
                 oddity.findIn(scope->at(operand)))
          source = operand;
      }
    });
    if (!source)
      return usesConstant ? nullptr : value;
    value = source;
  }
  return nullptr;
}

void OddityTracker::inspectLaunch(const Remark &launch, const KernelCall &call,
                                  const Tensors &results) {
  for (Oddity &oddity : oddities_) {
    for (auto [number, result] : llvm::enumerate(results)) {
      // Where parts of attention meet, infinities are no results of the program.
      Value returned = func::FuncOp(call.kernel).front().getTerminator()->getOperand(number);
      if (returned.getDefiningOp<tensor::EmptyOp>())
        continue;
      std::optional<int64_t> offset = oddity.isFound ? std::nullopt : oddity.findIn(result);
      Value origin = offset ? traceBack(oddity, call, number) : nullptr;
      if (!offset || (!origin && oddity.isUsualInConstants))
        continue;

      // Equal kernels are kept once, with the places of the first.
      bool hasOwnPlaces = call.kernel->getLoc() == launch.location;
      remarks_.push_back(
          {origin && hasOwnPlaces ? origin.getLoc() : launch.location,
           runtime::concat(oddity.name, " first appears in ", launch.text, ", at ",
                           describePosition(result, *offset), " of its result ", number,
                           origin ? "" : "; it comes from a constant or from state")});
      oddity.isFound = true;
    }
  }
}

} // namespace tegula::verify
