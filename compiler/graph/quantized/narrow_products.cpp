// Decides what `--quantize`, `--allow-int8-activations` and `--allow-bf16` do to each product and
// each table, and says so. This is the only step that changes what a program means.
//
// It writes quantized tensors as any front end would, and leaves it to later steps to keep them
// narrow and to multiply them as integers.
#include "compiler/graph/generics.h"
#include "compiler/graph/graph.h"
#include "compiler/graph/quantized/copied_views.h"
#include "compiler/graph/quantized/factors.h"
#include "compiler/graph/quantized/grouped_products.h"
#include "compiler/graph/quantized/integer_products.h"
#include "compiler/graph/quantized/quantize.h"
#include "compiler/graph/quantized/quantize_groups.h"
#include "compiler/graph/winograd/convolution.h"
#include "compiler/ir/analysis/costs.h"
#include "compiler/ir/analysis/depthwise.h"
#include "compiler/ir/analysis/reductions.h"
#include "compiler/ir/dialect/narrowed.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/index/views.h"
#include "compiler/schedule/cpu/product.h"
#include "compiler/weights/dequantization.h"
#include "compiler/weights/picks.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

#include <map>

using namespace mlir;

namespace tegula {
namespace {

using namespace quantized;

// Small layers take little room and little time, and their errors average out least. So these stay
// as they are. All are guesses.
constexpr int64_t kFewestWeights = 4096;
/// Along the innermost dimension of the depth. The first layer of a network has 1 to 4 channels.
constexpr int64_t kFewestFeatures = 16;
/// Smaller tables hold positions and types, which every token reads.
constexpr int64_t kFewestTableRows = 1024;

/// Two more bits for one weight in so many cost 6% at most. That covers the keys and values of
/// grouped heads and the routers of experts.
constexpr int64_t kSmallShare = 7;

/// Finding its range and rounding an activation take as long as this many multiply-adds save.
constexpr int64_t kLeastUseOfActivation = 64;
constexpr int64_t kShallowestToQuantize = 64;
/// With fewer rows the time goes to fetching the weights.
constexpr int64_t kFewRows = 8;

/// Whether the constant `tensor` is stored in floats of 16 or 32 bits. What is made of less is
/// quantized already, or is no weight.
bool isFloatWeight(Value tensor) {
  auto element = dyn_cast<FloatType>(getElementTypeOrSelf(tensor));
  return element && element.getWidth() <= 32 && !numberIn(tensor) && storedBitsOf(tensor) >= 16;
}

/// The dimensions of `operand` along which a sum runs.
SmallVector<unsigned> depthDimensions(OpOperand &operand) {
  auto product = cast<linalg::GenericOp>(operand.getOwner());
  AffineMap map = product.getMatchingIndexingMap(&operand);
  return llvm::filter_to_vector(llvm::seq(map.getNumResults()), [&](unsigned dimension) {
    return product.getShape(&operand)[dimension] != 1 &&
           llvm::any_of(reductionLoops(product), [&](unsigned loop) {
             return map.getResult(dimension).isFunctionOfDim(loop);
           });
  });
}

Operation *keepOriginal(linalg::GenericOp generic) {
  return OpBuilder(generic->getNextNode()).clone(*generic);
}

class Narrower {
public:
  Narrower(ModuleOp module, const Machine &machine)
      : machine_(machine), precision_(machine.precision), constants_(findConstantTensors(module)),
        grouped_(machine) {}

  void narrow(func::FuncOp function) {
    SmallVector<linalg::GenericOp> products;
    SmallVector<linalg::GenericOp> depthwise;
    SmallVector<tensor::ExtractOp> gathers;
    function.walk([&](linalg::GenericOp generic) {
      if (constants_.contains(generic.getResult(0)))
        return;
      if (factorsOf(generic) && matchContraction(generic) &&
          getElementTypeOrSelf(generic.getResult(0)).isF32())
        products.push_back(generic);
      else if (factorsOf(generic) && depthwiseFilter(generic))
        depthwise.push_back(generic);
      generic.walk([&](tensor::ExtractOp extract) { gathers.push_back(extract); });
    });

    for (tensor::ExtractOp gather : gathers)
      if (isTable(gather.getTensor()))
        tables_.insert(gather.getTensor());
    largestSmall_ = findLargestSmall(ArrayRef(products).drop_back(products.empty() ? 0 : 1));
    for (linalg::GenericOp product : products)
      narrow(product, /*isLast=*/products.size() > 1 && product == products.back());
    for (linalg::GenericOp product : depthwise)
      roundImage(product);
    for (tensor::ExtractOp gather : gathers)
      if (tables_.contains(gather.getTensor()))
        quantizeTable(gather);
  }

  void finish(Location location) {
    grouped_.round([&](linalg::GenericOp product, unsigned bits) {
      auto &[original, done] = awaitingGroups_[product];
      note(original, llvm::formatv("{0}{1}int{2} activations in groups", done,
                                   done.empty() ? "" : " and ", bits));
    });
    for (const auto &[what, count] : counts_)
      emitRemark(location) << what << ": " << count;
  }

private:
  void narrow(linalg::GenericOp product, bool isLast) {
    Contraction contraction = *matchContraction(product);
    Operation *original = keepOriginal(product);
    SeenThroughPick experts(*contraction.columns.operand, constants_);
    Contraction::Side *weights = &contraction.columns;
    Contraction::Side *other = &contraction.rows;
    if (constants_.contains(other->operand->get()))
      std::swap(weights, other);
    bool hasWeights = constants_.contains(weights->operand->get());
    bool isFewRows = staticExtent(product, other->loops).value_or(kFewRows) < kFewRows;
    Builder builder(product.getLoc(), OpBuilder(product));

    bool mayUseIntegers = hasWeights && !experts.isPicked() && precision_.allowsInt8Activations &&
                          paysToQuantize(product, *other, *weights);
    std::string done;
    if (hasWeights && isWorthQuantizing(contraction, *weights->operand)) {
      SmallVector<unsigned> depth = depthDimensions(*weights->operand);
      int64_t bits = depth.size() == 1 && product.getNumReductionLoops() == 1
                         ? bitsFor(weights->operand->get(), depth[0], isLast)
                         : 8;
      replaceFactor(*weights->operand, quantizeWeights(weights->operand->get(), depth, bits));
      done = llvm::formatv("int{0} weights", bits);
    }

    if (hasWeights && precision_.allowsInt8Activations && weights == &contraction.columns &&
        staticExtent(product, weights->loops) >= kLeastUseOfActivation &&
        grouped_.add(product, contraction, /*needsGroups=*/!experts.isPicked())) {
      awaitingGroups_[product] = {original, done};
      return;
    }
    if (mayUseIntegers && quantizeActivations(builder, product, *other->operand))
      done += done.empty() ? "int8 activations" : " and int8 activations";
    else if (done.empty() && !experts.isPicked() &&
             roundToBf16(builder, product, contraction, hasWeights, isFewRows))
      done = "bf16 factors";
    if (!done.empty())
      return note(original, done);
    original->erase();
    ++counts_["products left as they are"];
  }

  bool isWorthQuantizing(const Contraction &contraction, OpOperand &weights) const {
    auto product = cast<linalg::GenericOp>(weights.getOwner());
    RankedTensorType type = tensorType(weights.get());
    auto isLong = [&](unsigned loop) { return staticExtent(product, loop) >= kFewestFeatures; };
    return precision_.weightBits != 0 && type.hasStaticShape() &&
           type.getNumElements() >= kFewestWeights && isFloatWeight(weights.get()) &&
           product.getMatchingIndexingMap(&weights).isProjectedPermutation() &&
           llvm::any_of(contraction.depthLoops, isLong);
  }

  bool isTable(Value tensor) const {
    RankedTensorType type = tensorType(tensor);
    return precision_.weightBits != 0 && constants_.contains(tensor) && type.hasStaticShape() &&
           type.getRank() == 2 && type.getDimSize(0) >= kFewestTableRows &&
           type.getDimSize(1) >= kFewestFeatures && isFloatWeight(tensor);
  }

  /// Under int4, what loses most gets 6 bits: tables, the last product, and the smallest matrices.
  int64_t bitsFor(Value weights, unsigned depth, bool isLast) const {
    RankedTensorType type = tensorType(weights);
    if (precision_.weightBits != 4 || type.getDimSize(depth) % kWeightGroup != 0)
      return 8;
    return isLast || tables_.contains(weights) || type.getNumElements() <= largestSmall_ ? 6 : 4;
  }

  /// The size up to which the matrices of `products` are a small share of them all.
  int64_t findLargestSmall(ArrayRef<linalg::GenericOp> products) const {
    std::map<int64_t, int64_t> countsBySize;
    int64_t all = 0;
    for (linalg::GenericOp product : products) {
      for (Value operand : product.getInputs()) {
        std::optional<Pick> pick = matchPick(operand);
        Value weights = pick ? pick->stack() : operand;
        if (!constants_.contains(weights) || !tensorType(weights).hasStaticShape())
          continue;
        countsBySize[tensorType(weights).getNumElements()] += tensorType(weights).getNumElements();
        all += tensorType(weights).getNumElements();
      }
    }

    int64_t largest = 0;
    for (int64_t room = all / kSmallShare; auto [size, count] : countsBySize)
      if ((room -= count) >= 0)
        largest = size;
    return largest;
  }

  /// Readers that ask for the same get the same.
  Value quantizeWeights(Value weights, const SmallVector<unsigned> &depth, int64_t bits) {
    Value &quantized = quantized_[{weights.getAsOpaquePointer(), depth, bits}];
    if (!quantized) {
      Builder builder(weights.getLoc(), OpBuilder(weights.getContext()));
      builder.setInsertionPointAfterValue(weights);
      quantized = bits == 8 ? quantizeToBytes(builder, weights, depth)
                            : quantizeWeightGroups(builder, weights, depth[0], bits);
    }
    return quantized;
  }

  void quantizeTable(tensor::ExtractOp gather) {
    Builder builder(gather.getLoc(), OpBuilder(gather));
    int64_t bits = bitsFor(gather.getTensor(), 1, /*isLast=*/false);
    if (auto generic = gather->getParentOfType<linalg::GenericOp>();
        !generic->getNextNode()->hasAttr(kNarrowedAttr))
      keepOriginal(generic)->setAttr(kNarrowedAttr,
                                     builder.getStringAttr("an int" + Twine(bits) + " table"));
    Value table = quantizeWeights(gather.getTensor(), {1}, bits);
    Term element(builder, tensor::ExtractOp::create(builder, table, gather.getIndices()));
    gather.replaceAllUsesWith(convert(element, gather.getType()).value());
    gather.erase();
    ++counts_[llvm::formatv("gathers from int{0} tables", bits)];
  }

  bool paysToQuantize(linalg::GenericOp product, const Contraction::Side &activations,
                      const Contraction::Side &weights) const {
    int64_t depth = staticExtent(product, reductionLoops(product)).value_or(0);
    int64_t features = 1;
    for (unsigned loop : reductionLoops(product))
      if (dimensionAlong(*activations.operand, loop))
        features *= staticExtent(product, loop).value_or(1);
    return multipliesBytes(machine_) && canSumAsIntegers(product) &&
           depth >= kShallowestToQuantize &&
           staticExtent(product, weights.loops).value_or(0) *
                   (depth / std::max<int64_t>(features, 1)) >=
               kLeastUseOfActivation;
  }

  static bool quantizeActivations(Builder &builder, linalg::GenericOp product,
                                  OpOperand &activations) {
    std::array<Factor, 2> factors = *factorsOf(product);
    for (const Factor &factor : factors) {
      std::optional<Quantized> found = findQuantized(builder, factor);
      bool isReady = found && isSteady(*found, factor);
      if (isReady == (factor.operand == &activations))
        return false;
    }
    if (!isa<FloatType>(getElementTypeOrSelf(activations.get())))
      return false;

    // Windows overlap, so all of an image has one range.
    Value whole = activations.get();
    SmallVector<unsigned> depth = depthDimensions(activations);
    replaceFactor(activations, changeBeforePadding(builder, whole, [&](Value source) {
                    if (source == whole)
                      return quantizeByRange(builder, source, depth);
                    bool hasImages =
                        !llvm::is_contained(depth, 0) &&
                        tensorType(source).getDimSize(0) == tensorType(whole).getDimSize(0);
                    auto image =
                        llvm::seq<unsigned>(hasImages ? 1 : 0, tensorType(source).getRank());
                    return quantizeByRange(builder, source, llvm::to_vector(image));
                  }));
    return true;
  }

  /// With few rows only the weights are rounded, which halves the time to fetch them.
  bool roundToBf16(Builder &builder, linalg::GenericOp product, const Contraction &contraction,
                   bool hasWeights, bool isFewRows) const {
    if (!mayRoundToBf16() || (isFewRows && !hasWeights) ||
        staticExtent(product, contraction.depthLoops).value_or(INT64_MAX) < kFewestFeatures)
      return false;

    if (auto convolution = winograd::matchConvolution(product);
        convolution && hasWeights && !machine_.isGpu() && convolution->isWorthIt(/*stepsAtOnce=*/2))
      return false;

    // What is narrow already stays so, and keeps the other factor as it is unless that makes a
    // pair.
    SmallVector<OpOperand *> wide;
    std::array<Factor, 2> factors = *factorsOf(product);
    for (const Factor &factor : factors) {
      Value tensor = factor.operand->get();
      if (llvm::is_contained(typesThatHold(factor.element), FactorType::BFloat16))
        continue;
      if (!getElementTypeOrSelf(tensor).isF32() || findQuantized(builder, factor) ||
          (constants_.contains(tensor) && !isFloatWeight(tensor)))
        return false;
      if (!isFewRows || constants_.contains(tensor))
        wide.push_back(factor.operand);
    }

    for (OpOperand *operand : wide)
      round(builder, *operand);
    return !wide.empty();
  }

  /// A depthwise convolution waits for its image, which is then half the size.
  void roundImage(linalg::GenericOp product) {
    Builder builder(product.getLoc(), OpBuilder(product));
    OpOperand &image =
        *product.getDpsInputOperand(1 - depthwiseFilter(product)->getOperandNumber());
    std::optional<Padding> padding = matchPadding(originOf(image.get()));
    Value source = originOf(padding ? Value(padding->extract.getTensor()) : image.get());
    if (!mayRoundToBf16() || machine_.isGpu() || !getElementTypeOrSelf(source).isF32() ||
        !source.getDefiningOp() || findQuantized(builder, source))
      return;
    note(keepOriginal(product), "a bf16 image");
    round(builder, image);
  }

  bool mayRoundToBf16() const {
    cpu::FactorFacts halves{{FactorType::BFloat16}, {FactorType::BFloat16}, std::nullopt};
    return precision_.allowsBf16 &&
           (machine_.isGpu() ? machine_.hasTensorCores
                             : cpu::chooseDot(machine_, halves).has_value());
  }

  static void round(Builder &builder, OpOperand &operand) {
    Type bf16 = builder.getBF16Type();
    replaceFactor(operand, changeBeforePadding(builder, operand.get(), [&](Value source) {
                    Value rounded = combine(builder, source, bf16, [&](Terms x) {
                      auto rounding = arith::TruncFOp::create(builder, bf16, x[0].value());
                      rounding.setFastmath(arith::FastMathFlags::contract);
                      return x[0].with(rounding);
                    });
                    if (source != operand.get() && originOf(source).getDefiningOp())
                      rounded.getDefiningOp()->setAttr(kStoredAttr, builder.getUnitAttr());
                    return rounded;
                  }));
  }

  void note(Operation *original, const std::string &done) {
    original->setAttr(kNarrowedAttr, StringAttr::get(original->getContext(), done));
    ++counts_["products with " + done];
  }

  const Machine &machine_;
  const Precision &precision_;
  llvm::DenseSet<Value> constants_;
  llvm::DenseSet<Value> tables_;
  int64_t largestSmall_ = 0;
  std::map<std::tuple<void *, SmallVector<unsigned>, int64_t>, Value> quantized_;
  GroupedProducts grouped_;
  /// For each of those, its original and what was done to its weights.
  DenseMap<Operation *, std::pair<Operation *, std::string>> awaitingGroups_;
  std::map<std::string, int64_t> counts_;
};

} // namespace

LogicalResult narrowProducts(ModuleOp module, const Machine &machine) {
  if (!machine.precision.quantizes() && !machine.precision.allowsBf16)
    return success();
  Narrower narrower(module, machine);
  for (auto function : module.getOps<func::FuncOp>())
    narrower.narrow(function);
  narrower.finish(UnknownLoc::get(module.getContext()));
  return success();
}

} // namespace tegula
