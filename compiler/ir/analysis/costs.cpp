#include "compiler/ir/analysis/costs.h"

#include "compiler/ir/dialect/decoder.h"
#include "compiler/ir/index/index_maps.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kLongestCheapBody = 8;

Cost costOfScalarOp(Operation &op) {
  if (isa<arith::ConstantOp, arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op))
    return Cost::Free;
  if (isa<arith::DivFOp, arith::RemFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp,
          arith::RemUIOp>(op))
    return Cost::Costly;
  if (isa<arith::ArithDialect>(op.getDialect()) || isa<linalg::IndexOp, math::AbsFOp>(op))
    return Cost::Cheap;
  return Cost::Costly;
}

} // namespace

bool anyOpIn(Operation *op, function_ref<bool(Operation *)> test) {
  auto visit = [&](Operation *inner) { return WalkResult(failure(test(inner))); };
  return op->walk(visit).wasInterrupted();
}

bool hasScalarLoops(Operation *op) {
  return anyOpIn(op, llvm::IsaPred<scf::ForOp, scf::WhileOp>);
}

bool isPadding(Operation *op) {
  int64_t extracts = 0;
  WalkResult rest = op->walk([&](Operation *inner) {
    if (isa<tensor::ExtractOp>(inner) && isa<scf::IfOp>(inner->getParentOp()))
      ++extracts;
    else if (inner != op && !isa<scf::IfOp, arith::ConstantOp>(inner) &&
             !llvm::all_of(inner->getResultTypes(),
                           [](Type type) { return type.isIndex() || type.isInteger(1); }))
      return WalkResult::interrupt();
    return WalkResult::advance();
  });
  return extracts == 1 && !rest.wasInterrupted() && mappedOperands(op).empty();
}

Cost costOf(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  // A matmul decodes its weights as it goes, however long that takes.
  if (!generic || isDecoder(op) || op->hasAttr(kWideningAttr))
    return Cost::Free;

  Cost cost = Cost::Free;
  int64_t length = 0;
  for (Operation &scalarOp : generic.getBody()->without_terminator()) {
    Cost own = costOfScalarOp(scalarOp);
    cost = std::max(cost, own);
    length += own == Cost::Free ? 0 : 1;
  }
  return length > kLongestCheapBody ? Cost::Costly : cost;
}

} // namespace tegula
