#include "compiler/kernel/kernel.h"

#include "compiler/ir/buffer_ops.h"
#include "compiler/ir/kernels.h"
#include "compiler/kernel/emitter.h"
#include "compiler/kernel/math/math.h"
#include "compiler/kernel/nibble_lookup.h"

using namespace mlir;

namespace tegula {
namespace {

LogicalResult runEmitter(Emitter &emitter) {
  switch (*kernelKind(emitter.kernel())) {
  case KernelKind::Map:
    emitMap(emitter);
    return success();
  case KernelKind::Update:
    emitUpdate(emitter);
    return success();
  case KernelKind::Row:
    emitRow(emitter);
    return success();
  case KernelKind::Attention:
    emitAttention(emitter);
    return success();
  case KernelKind::Contraction:
    emitContraction(emitter);
    return success();
  case KernelKind::Scatter:
    emitScatter(emitter);
    return success();
  case KernelKind::Sort:
    emitSort(emitter);
    return success();
  case KernelKind::Scan:
    emitScan(emitter);
    return success();
  }
  llvm_unreachable("every kind of kernel is handled above");
}

/// The host works out the tiles and the scratch from the same scalars that the kernel gets.
void completeLaunch(tg::LaunchOp launch, Emitter &emitter) {
  IRMapping scalars;
  scalars.map(emitter.kernel().getArguments(), launch.getArguments());
  VectorBuilder host(launch.getLoc(), emitter.space(), scalars);
  host.setInsertionPoint(launch);
  launch.getTilesMutable().assign(host.valueOf(emitter.tiles()));
  launch.getScratchBytesMutable().assign(host.valueOf(emitter.scratchBytes()));
}

LogicalResult emitKernel(func::FuncOp kernel, ArrayRef<tg::LaunchOp> launches,
                         const Target &target) {
  if (failed(expandComplex(kernel)))
    return failure();

  Emitter emitter(kernel, target);
  if (!emitter.seed())
    return kernel.emitError("the kernel has no seed");
  if (failed(runEmitter(emitter)))
    return failure();
  for (tg::LaunchOp launch : launches)
    completeLaunch(launch, emitter);

  func::FuncOp emitted = emitter.finish().release();
  OpBuilder(kernel).insert(emitted);
  kernel.erase();
  lookUpNibbles(emitted, target);
  return expandMath(emitted, target);
}

} // namespace

LogicalResult emitKernels(ModuleOp module, const Target &target) {
  DenseMap<StringAttr, SmallVector<tg::LaunchOp>> launches;
  module.walk(
      [&](tg::LaunchOp launch) { launches[launch.getKernelAttr().getAttr()].push_back(launch); });

  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(emitKernel(kernel, launches[kernel.getSymNameAttr()], target)))
      return failure();
  return success();
}

} // namespace tegula
