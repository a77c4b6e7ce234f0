#include "compiler/backend/targets.h"

#include "compiler/backend/cpu/image.h"
#include "compiler/backend/cpu/targets.h"
#include "compiler/backend/cuda/image.h"
#include "compiler/backend/spirv/image.h"
#include "compiler/backend/vmvx/image.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "format/cooperative_matrices.h"
#include "format/gpu_abi.h"

using namespace mlir;

namespace tegula {
namespace {

constexpr int64_t kKibibyte = 1024;

constexpr StringLiteral kVulkan = "vulkan";
constexpr StringLiteral kVulkanWithMatrices = "vulkan:matrices";

/// The GPU that schedules plan for, from a version on.
struct CudaGeneration {
  int version;
  int64_t multiprocessors;
  int64_t coreSharedKibibytes;
};

/// The oldest is the first with `cp.async`, and with tensor cores for bf16 and TF32.
constexpr auto kCudaGenerations = std::to_array<CudaGeneration>({
    {120, 170, 100}, // RTX 5090
    {100, 148, 228}, // B200
    {90, 132, 228},  // H100
    {89, 128, 100},  // RTX 4090
    {87, 16, 164},   // Jetson AGX Orin
    {86, 82, 100},   // RTX 3090
    {80, 108, 164},  // A100
});

FailureOr<Target> cudaTarget(StringRef name, MLIRContext &context) {
  StringRef version = name;
  bool isHopperAlone = name == "cuda:sm_90a";
  int number = 0;
  if (!version.consume_front("cuda:sm_") ||
      version.drop_back(isHopperAlone ? 1 : 0).getAsInteger(10, number) ||
      number < kCudaGenerations.back().version)
    return badInput(UnknownLoc::get(&context))
           << "target '" << name << "': expected cuda:sm_80, a later version, or cuda:sm_90a";
  const CudaGeneration &generation = *llvm::find_if(
      kCudaGenerations, [&](const CudaGeneration &each) { return each.version <= number; });

  Target target;
  target.device = Device::Cuda;
  target.triple = format::kCudaArchitecture;
  target.cpu = isHopperAlone ? "sm_90a" : number >= 90 ? "sm_90" : "sm_80";
  target.features = {"sm_" + std::to_string(number) + (isHopperAlone ? "a" : "")};
  target.hasFusedMultiplyAdd = true;
  target.hasHalfConversion = true;
  target.hasTensorCores = true;
  target.hasWarpgroupProducts = isHopperAlone;
  target.cores = generation.multiprocessors;
  target.threadRegisters = 255;
  target.subgroupLanes = 32;
  target.coreSharedMemoryBytes = generation.coreSharedKibibytes * kKibibyte;
  // Other code also runs on every later GPU, and some of those give a workgroup only 99 KiB.
  target.sharedMemoryBytes = (isHopperAlone ? 227 : 99) * kKibibyte;
  return target;
}

/// Vulkan promises neither that a multiply-add rounds once, nor how a conversion to f16 rounds.
FailureOr<Target> vulkanTarget(StringRef name, MLIRContext &context) {
  if (name != kVulkan && name != kVulkanWithMatrices && name != "vulkan:plain")
    return badInput(UnknownLoc::get(&context))
           << "target '" << name << "': expected vulkan, vulkan:matrices or vulkan:plain";

  Target target;
  target.device = Device::Vulkan;
  target.triple = format::kVulkanArchitecture;
  target.driverUnrolls = true;
  target.leastSharedBytes = 4;
  // Vulkan does not say. Intel's GPUs have this many, and AMD's and NVIDIA's twice as many.
  target.threadRegisters = 128;
  target.subgroupLanes = format::kVulkanSubgroupLanes;
  target.sharedMemoryBytes = 32 * kKibibyte;
  target.coreSharedMemoryBytes = 64 * kKibibyte;
  // The largest. A device's own is known only when a module is loaded.
  if (format::MatrixLayout largest; name == kVulkanWithMatrices)
    target.cooperativeMatrix = {largest.rows, largest.columns, largest.depth};
  return target;
}

/// What a target must be or have to run `op`. Empty if it can.
std::string lackFor(Operation *op, const Target &target) {
  if (auto intrinsic = dyn_cast<tg::IntrinsicOp>(op)) {
    // Every AArch64 has NEON, so no module lists it.
    StringRef feature = intrinsic.getFeature();
    return (feature == "neon" ? target.multipliesByLane : target.has(feature)) ? "" : feature.str();
  }
  if (isWarpgroupOp(op))
    return target.hasWarpgroupProducts ? "" : "cuda:sm_90a";
  if (isa<tg::TileMatmulOp>(op))
    return target.isInterpreted ? "" : "vmvx";
  if (isa<tg::WidenHalfOp>(op))
    return target.device == Device::Vulkan ? "" : kVulkan.str();
  if (isa<tg::MatrixSumsOp, tg::MultiplyMatricesOp, tg::StoreMatricesOp>(op))
    return target.cooperativeMatrix.depth > 0 ? "" : kVulkanWithMatrices.str();
  if (isa<tg::RoundPairOp, tg::QuickExp2Op, tg::QuickReciprocalOp>(op))
    return target.device == Device::Cuda ? "" : "cuda";
  if (isa<tg::ThreadOp, tg::SharedMemoryOp, tg::BarrierOp, tg::ShuffleOp>(op))
    return target.isGpu() ? "" : "a GPU";
  if (isa<tg::LoadWordsOp>(op))
    return target.isGpu() ? "" : "a GPU";
  if (isa<tg::DotBytesOp, tg::PermuteBytesOp, tg::MmaBytesOp>(op))
    return target.device == Device::Cuda ? "" : "cuda";
  if (isa<tg::CopyAsyncOp, tg::AwaitCopiesOp, tg::LoadMatricesOp, tg::MmaOp>(op))
    return target.device == Device::Cuda ? "" : "cuda";
  return "";
}

/// A kernel form that a user gives may have been written for another target.
LogicalResult checkInstructions(ModuleOp module, const Target &target) {
  for (func::FuncOp kernel : kernelsOf(module))
    if (target.isGpu() && !workgroupSize(kernel))
      return badInput(kernel.getLoc())
             << "kernel " << kernel.getName() << " is for a CPU, not for target " << target.name;

  WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
    if (std::string lack = lackFor(op, target); !lack.empty())
      return badInput(op->getLoc()) << "target " << target.name << " has no instruction for '"
                                    << op->getName() << "', which needs " << lack;
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace

FailureOr<Target> targetNamed(StringRef name, const Precision &precision, MLIRContext &context) {
  FailureOr<Target> target = name.starts_with(kVulkan)  ? vulkanTarget(name, context)
                             : name.starts_with("cuda") ? cudaTarget(name, context)
                                                        : cpuTarget(name, context);
  if (succeeded(target)) {
    target->name = name;
    target->precision = precision;
  }
  return target;
}

std::optional<Target> matrixTargetOf(const Target &target, MLIRContext &context) {
  if (target.name != kVulkan)
    return std::nullopt;
  Target withMatrices = *targetNamed(kVulkanWithMatrices, target.precision, context);
  withMatrices.tuning = target.tuning;
  return withMatrices;
}

FailureOr<Image> compileImage(ModuleOp module, const Target &target, const Listings &listings) {
  if (failed(checkInstructions(module, target)))
    return failure();
  if (target.device == Device::Cuda)
    return compileCudaImage(module, target, listings);
  if (target.device == Device::Vulkan)
    return compileSpirvImage(module);
  return target.isInterpreted ? compileVmvxImage(module)
                              : compileCpuImage(module, target, listings);
}

} // namespace tegula
