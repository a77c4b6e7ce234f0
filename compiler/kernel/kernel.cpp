#include "compiler/kernel/kernel.h"

#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/kernel/cpu/emitters.h"
#include "compiler/kernel/cpu/lookups.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/math/math.h"

#include <array>

using namespace mlir;

namespace tegula {
namespace {

struct Emitters {
  void (*onCpu)(Emitter &);
  void (*onGpu)(Emitter &);
};

/// In the order of `KernelKind`.
constexpr auto kEmitters = std::to_array<Emitters>({
    {cpu::emitMap, gpu::emitMap},
    {cpu::emitRow, gpu::emitRow},
    {cpu::emitContraction, gpu::emitContraction},
    {cpu::emitAttention, gpu::emitAttention},
    {cpu::emitUpdate, gpu::emitUpdate},
    {cpu::emitScatter, gpu::emitScatter},
    {cpu::emitSort, gpu::emitSort},
    {cpu::emitScan, gpu::emitScan},
});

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
                         const Machine &machine) {
  if (failed(expandComplex(kernel)))
    return failure();
  markFrequentFunctions(kernel);

  Emitter emitter(kernel, machine);
  if (!emitter.seed())
    return kernel.emitError("the kernel has no seed");
  auto [onCpu, onGpu] = kEmitters.at(static_cast<size_t>(*kernelKind(kernel)));
  (machine.isGpu() ? onGpu : onCpu)(emitter);
  for (tg::LaunchOp launch : launches)
    completeLaunch(launch, emitter);

  func::FuncOp emitted = emitter.finish().release();
  OpBuilder(kernel).insert(emitted);
  kernel.erase();
  cpu::lookUpInRegisters(emitted, machine);
  if (!machine.isInterpreted)
    shortenConversions(emitted);
  return expandMath(emitted, machine);
}

} // namespace

LogicalResult emitKernels(ModuleOp module, const Machine &machine) {
  DenseMap<StringAttr, SmallVector<tg::LaunchOp>> launches;
  module.walk(
      [&](tg::LaunchOp launch) { launches[launch.getKernelAttr().getAttr()].push_back(launch); });

  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(emitKernel(kernel, launches[kernel.getSymNameAttr()], machine)))
      return failure();
  return success();
}

} // namespace tegula
