#include "compiler/backend/vmvx/image.h"

#include "compiler/backend/vmvx/kernel_encoder.h"
#include "compiler/ir/dialect/kernels.h"
#include "runtime/module/vmvx_code.h"

#include <mlir/Dialect/Arith/Transforms/Passes.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/Dominance.h>
#include <mlir/Interfaces/LoopLikeInterface.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>
#include <mlir/Transforms/LoopInvariantCodeMotionUtils.h>

using namespace mlir;

namespace tegula {
namespace {

/// A prefetch would cost more in dispatches than it saves.
LogicalResult dropPrefetch(memref::PrefetchOp prefetch, PatternRewriter &rewriter) {
  rewriter.eraseOp(prefetch);
  return success();
}

/// Combines the two halves of the vector until one lane is left.
LogicalResult expandReduction(vector::ReductionOp reduction, PatternRewriter &rewriter) {
  int64_t lanes = reduction.getSourceVectorType().getNumElements();
  if (!llvm::isPowerOf2_64(lanes) || reduction.getAcc())
    return failure();

  Location location = reduction.getLoc();
  Value rest = reduction.getVector();
  for (int64_t half = lanes / 2; half > 0; half /= 2) {
    auto slice = [&](int64_t first) -> Value {
      return vector::ExtractStridedSliceOp::create(rewriter, location, rest, ArrayRef(first),
                                                   ArrayRef(half), ArrayRef<int64_t>{1});
    };
    Value lower = slice(0);
    rest = vector::makeArithReduction(rewriter, location, reduction.getKind(), lower, slice(half));
  }
  rewriter.replaceOpWithNewOp<vector::ExtractOp>(reduction, rest, 0);
  return success();
}

/// Expands the ops that are no instruction, and does the cleaning up that the emitters leave to a
/// back end: it folds and shares values, and moves them out of loops.
void prepare(func::FuncOp kernel, const FrozenRewritePatternSet &patterns) {
  (void)applyPatternsGreedily(kernel, patterns);
  kernel.walk([](LoopLikeOpInterface loop) { moveLoopInvariantCode(loop); });

  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

} // namespace

FailureOr<Image> compileVmvxImage(ModuleOp module) {
  RewritePatternSet expansions(module.getContext());
  expansions.add(dropPrefetch);
  expansions.add(expandReduction);
  arith::populateCeilFloorDivExpandOpsPatterns(expansions);
  FrozenRewritePatternSet patterns(std::move(expansions));

  Image image;
  for (func::FuncOp kernel : kernelsOf(module)) {
    OwningOpRef<func::FuncOp> copy = kernel.clone();
    prepare(*copy, patterns);
    FailureOr<std::string> bytes = vmvx::encodeKernel(*copy);
    if (failed(bytes))
      return failure();

    // The loader's own check, which is better failed here than on a user's machine.
    if (auto status = runtime::verifyVmvxKernel(std::as_bytes(std::span(*bytes)), 0); !status.ok())
      return kernel.emitOpError("became invalid bytecode: ") << status.message();
    image.entries[kernel.getName()].offset = image.bytes.size();
    image.bytes += *bytes;
  }
  return image;
}

} // namespace tegula
