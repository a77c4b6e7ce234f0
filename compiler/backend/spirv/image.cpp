#include "compiler/backend/spirv/image.h"

#include "compiler/backend/spirv/exact_rounding.h"
#include "compiler/backend/spirv/kernel_encoder.h"
#include "compiler/backend/spirv/matrices.h"
#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "format/gpu_abi.h"

#include <mlir/Dialect/Arith/Transforms/Passes.h>
#include <mlir/Dialect/Utils/StaticValueUtils.h>
#include <mlir/IR/Dominance.h>
#include <mlir/Transforms/CSE.h>
#include <mlir/Transforms/GreedyPatternRewriteDriver.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

/// The capabilities that not every module needs, with the names of their features.
constexpr auto kFeatures = std::to_array<std::pair<spv::Capability, std::string_view>>({
    {spv::Capability::Float64, format::kVulkanFloat64},
    {spv::Capability::StorageBuffer8BitAccess, format::kVulkanStorage8},
    {spv::Capability::StorageBuffer16BitAccess, format::kVulkanStorage16},
    {spv::Capability::GroupNonUniformShuffle, format::kVulkanShuffles},
    {spirv::kMatrixCapability, format::kVulkanMatrices},
});

/// Expands the ops that are no instruction, and folds and shares values to keep the code small.
void prepare(func::FuncOp kernel, const FrozenRewritePatternSet &patterns) {
  spirv::expandDivisionsAndRoots(kernel);
  (void)applyPatternsGreedily(kernel, patterns);
  IRRewriter rewriter(kernel.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

/// For each kernel, the most tiles of a launch, if they are all constant.
llvm::StringMap<std::optional<int64_t>> findMostTiles(ModuleOp module) {
  llvm::StringMap<std::optional<int64_t>> most;
  module.walk([&](tg::LaunchOp launch) {
    std::optional<int64_t> tiles = getConstantIntValue(launch.getTiles());
    std::optional<int64_t> &known = most.try_emplace(launch.getKernel(), 0).first->second;
    known = tiles && known ? std::max(tiles, known) : std::nullopt;
  });
  return most;
}

} // namespace

bool usesCooperativeMatrices(Operation *op) {
  return op->walk([](tg::MatrixSumsOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

FailureOr<Image> compileSpirvImage(ModuleOp module) {
  RewritePatternSet expansions(module.getContext());
  arith::populateCeilFloorDivExpandOpsPatterns(expansions);
  FrozenRewritePatternSet patterns(std::move(expansions));

  llvm::StringMap<std::optional<int64_t>> mostTiles = findMostTiles(module);

  Image image;
  for (func::FuncOp kernel : kernelsOf(module)) {
    OwningOpRef<func::FuncOp> copy = kernel.clone();
    prepare(*copy, patterns);
    spirv::Writer writer;
    FailureOr<spirv::EncodedKernel> encoded =
        spirv::encodeKernel(*copy, mostTiles.lookup(kernel.getName()), writer);
    if (failed(encoded))
      return failure();

    size_t codeBytes = encoded->words.size() * sizeof(uint32_t);
    image.entries[kernel.getName()] = {image.bytes.size(), codeBytes, encoded->sharedBytes};
    image.bytes.append(reinterpret_cast<const char *>(encoded->words.data()), codeBytes);
    for (auto [capability, feature] : kFeatures)
      if (writer.needs(capability))
        image.features.emplace(feature);
  }
  return image;
}

} // namespace tegula
