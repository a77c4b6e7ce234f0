// A running softmax never has a row's exponentials, their sum and their quotients as the program
// does, so it cannot round them to 16 bits either. Its results are only nearer to the real ones for
// that. The flag `contract` on each of those ops says that its rounding may be left out.
#include "compiler/dispatch/dispatch.h"
#include "compiler/ir/analysis/softmax.h"
#include "compiler/ir/dialect/kernels.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

using namespace mlir;

namespace tegula {
namespace {

void loosen(const Attention &attention, const Softmax &softmax) {
  llvm::DenseSet<Value> later{softmax.logits};
  for (Operation *op : llvm::make_first_range(attention.rows.places())) {
    if (llvm::none_of(op->getOperands(), [&](Value operand) { return later.contains(operand); }))
      continue;
    later.insert_range(op->getResults());
    op->walk([](arith::ArithFastMathInterface inner) {
      if (isa<arith::TruncFOp>(inner) ||
          (isa<arith::SubFOp, math::ExpOp, arith::DivFOp>(inner) &&
           inner->getResult(0).getType().getIntOrFloatBitWidth() < 32))
        inner->setAttr(
            inner.getFastMathAttrName(),
            arith::FastMathFlagsAttr::get(inner.getContext(), arith::FastMathFlags::contract));
    });
  }
}

} // namespace

LogicalResult loosenSoftmaxes(ModuleOp module, const Machine &machine) {
  for (func::FuncOp kernel : kernelsOf(module)) {
    if (!machine.isGpu() || kernelKind(kernel) != KernelKind::Attention)
      continue;
    IndexSpace space;
    std::optional<Attention> attention = matchAttention(space, kernel.front());
    if (!attention)
      continue;
    if (std::optional<Softmax> softmax = findSoftmax(*attention, Roundings::LeftOut))
      loosen(*attention, *softmax);
  }
  return success();
}

} // namespace tegula
