#include "compiler/driver/defer_constants.h"

#include "compiler/dispatch/dispatch.h"
#include "compiler/driver/evaluate_constants.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/external_weights.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/index/views.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>

#include <functional>
#include <map>

using namespace mlir;
using ml_program::GlobalLoadConstOp;
using ml_program::GlobalOp;

namespace tegula {
namespace {

/// Work on the rank and on fewer bytes than this is left to the loader. A guess.
constexpr uint64_t kSmallestShardedBytes = uint64_t{16} << 10;

struct Initializer {
  func::FuncOp function;
  SmallVector<int32_t> parameters;
  SmallVector<Attribute> weights;
  uint64_t sizeBytes = 0;
};

/// The tensor that `op` gives another shape without moving an element, or null.
Value viewedBy(Operation *op) {
  if (auto reshape = dyn_cast<tg::ReshapeOp>(op))
    return reshape.getSource();
  auto copy = dyn_cast<linalg::GenericOp>(op);
  if (!copy || !copy.isSingleInputOutput() ||
      viewedOperand(op->getResult(0)) != &op->getOpOperand(0))
    return nullptr;

  Value input = copy.getInputs().front();
  auto type = cast<RankedTensorType>(input.getType());
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  if (!maps.front().isProjectedPermutation() || !maps.back().isIdentity() ||
      type.getNumElements() != cast<ShapedType>(copy.getType(0)).getNumElements())
    return nullptr;
  auto loopOf = [](AffineExpr index) { return cast<AffineDimExpr>(index).getPosition(); };
  return llvm::is_sorted(llvm::map_to_vector(maps.front().getResults(), loopOf)) ? input : nullptr;
}

/// Whether the function returns its one argument under another shape, which needs no second copy.
bool isView(func::FuncOp function) {
  if (function.getNumArguments() != 1 || function.getNumResults() != 1)
    return false;
  Value value = function.front().getTerminator()->getOperand(0);
  while (value && value.getDefiningOp())
    value = viewedBy(value.getDefiningOp());
  return value != nullptr;
}

class Deferrer {
public:
  explicit Deferrer(ModuleOp module) : module_(module), symbols_(module) {}

  void defer(func::CallOp call) {
    auto function = symbols_.lookup<func::FuncOp>(call.getCallee());
    OpBuilder builder(call);
    if (isView(function)) {
      call.replaceAllUsesWith(tg::ReshapeOp::create(builder, call.getLoc(), call.getType(0),
                                                    call.getOperand(0), ValueRange()));
      call.erase();
      symbols_.erase(function);
      return;
    }
    SmallVector<int32_t> parameters = keepOnlyParameters(call, function);

    // Layers differ in their parameters, and share the function.
    auto [kept, isNewFunction] = functions_.try_emplace(fingerprint(function), function);
    if (isNewFunction)
      distinctFunctions_.push_back(function);
    auto [known, isNew] = numbers_.try_emplace({kept->second, parameters}, initializers_.size());
    if (isNew)
      declareWeights(initializers_.emplace_back(Initializer{kept->second, parameters, {}}));

    for (auto [result, weight] :
         llvm::zip_equal(call.getResults(), initializers_[known->second].weights))
      result.replaceAllUsesWith(GlobalLoadConstOp::create(builder, call.getLoc(), result.getType(),
                                                          cast<SymbolRefAttr>(weight)));
    call.erase();
    if (!isNewFunction)
      symbols_.erase(function);
  }

  /// Whether the call takes the rank and large constants, as one that packs a shard does.
  bool cutsShards(func::CallOp call) {
    auto parameters = module_->getAttrOfType<ArrayAttr>(kParametersAttr);
    auto isFromFile = [&](Value operand) {
      auto load = operand.getDefiningOp<GlobalLoadConstOp>();
      return load && !cast<DictionaryAttr>(parameters[parameterOf(load)]).contains(kIsRankAttr);
    };
    return llvm::none_of(call.getOperands(), isFromFile) &&
           constantBytesOf(call) >= kSmallestShardedBytes;
  }

  void storeShards(func::CallOp call, const ValuesByRank &values) {
    OpBuilder builder(call);
    for (auto [result, list] : llvm::zip_equal(call.getResults(), values)) {
      SymbolRefAttr &weight = sharded_[builder.getArrayAttr(llvm::to_vector_of<Attribute>(list))];
      if (!weight)
        weight = declareShards(list, call.getLoc());
      result.replaceAllUsesWith(
          GlobalLoadConstOp::create(builder, call.getLoc(), result.getType(), weight));
    }
    Operation *function = symbols_.lookup(call.getCallee());
    call.erase();
    symbols_.erase(function);
  }

  LogicalResult finish(const Compilation &compilation) {
    if (initializers_.empty())
      return success();

    // While one runs, its parameters are resident too. That is no peak while little else is.
    std::ranges::sort(initializers_, [](const Initializer &left, const Initializer &right) {
      return std::tie(right.sizeBytes, left.parameters) <
             std::tie(left.sizeBytes, right.parameters);
    });
    Builder builder(module_);
    auto describe = [&](Initializer &initializer) -> Attribute {
      return builder.getDictionaryAttr({
          {kInitializerFunction, initializer.function.getSymNameAttr()},
          {kInitializerArguments, builder.getDenseI32ArrayAttr(initializer.parameters)},
          {kInitializerResults, builder.getArrayAttr(initializer.weights)},
      });
    };
    module_->setAttr(kInitializersAttr,
                     builder.getArrayAttr(llvm::map_to_vector(initializers_, describe)));

    FailureOr<std::string> bytes =
        compileHoisted(distinctFunctions_, compilation.target, compilation.monitor);
    if (failed(bytes))
      return failure();
    auto type = RankedTensorType::get({std::ssize(*bytes)}, builder.getI8Type());
    module_->setAttr(kInitializerModuleAttr, copyConstant(type, {bytes->data(), bytes->size()}));
    return success();
  }

private:
  int32_t parameterOf(GlobalLoadConstOp load) const {
    Operation *global = symbols_.lookup(load.getGlobal().getLeafReference());
    return static_cast<int32_t>(global->getAttrOfType<IntegerAttr>(kParameterAttr).getInt());
  }

  /// Moves the call's constants into the function, and returns the numbers of its other operands.
  SmallVector<int32_t> keepOnlyParameters(func::CallOp call, func::FuncOp function) {
    SmallVector<int32_t> parameters;
    BitVector constants(call.getNumOperands());
    OpBuilder body = OpBuilder::atBlockBegin(&function.front());
    for (auto [index, operand] : llvm::enumerate(call.getOperands())) {
      if (auto load = operand.getDefiningOp<GlobalLoadConstOp>()) {
        parameters.push_back(parameterOf(load));
        continue;
      }
      Value constant = body.clone(*operand.getDefiningOp())->getResult(0);
      function.getArgument(index).replaceAllUsesWith(constant);
      constants.set(index);
    }
    function.front().eraseArguments(constants);
    function.setType(
        body.getFunctionType(function.front().getArgumentTypes(), function.getResultTypes()));
    return parameters;
  }

  GlobalOp declareWeight(Type type, Location location) {
    OpBuilder builder(module_.getContext());
    auto global = GlobalOp::create(
        builder, location, "weight" + std::to_string(weightCount_++), type, /*is_mutable=*/false,
        ml_program::ExternAttr::get(builder.getContext(), type), builder.getStringAttr("private"));
    symbols_.insert(global);
    return global;
  }

  void declareWeights(Initializer &initializer) {
    for (Type type : initializer.function.getResultTypes()) {
      initializer.weights.push_back(
          SymbolRefAttr::get(declareWeight(type, initializer.function.getLoc())));
      initializer.sizeBytes += staticSizeBytes(cast<RankedTensorType>(type)).value_or(0);
    }
  }

  SymbolRefAttr declareShards(ArrayRef<ElementsAttr> byRank, Location location) {
    GlobalOp global = declareWeight(byRank.front().getType(), location);
    DenseMap<Attribute, int32_t> numbers;
    SmallVector<int32_t> held;
    for (ElementsAttr shard : byRank) {
      held.push_back(numbers.try_emplace(shard, numbers.size()).first->second);
      global->setAttr((kShardPrefix + Twine(held.back())).str(), shard);
    }
    global->setAttr(kHeldShardsAttr, DenseI32ArrayAttr::get(module_.getContext(), held));
    return SymbolRefAttr::get(global);
  }

  ModuleOp module_;
  SymbolTable symbols_;
  llvm::StringMap<func::FuncOp> functions_;
  SmallVector<func::FuncOp> distinctFunctions_;
  std::map<std::pair<Operation *, SmallVector<int32_t>>, size_t> numbers_;
  std::vector<Initializer> initializers_;
  /// By the value of each process.
  DenseMap<Attribute, SymbolRefAttr> sharded_;
  size_t weightCount_ = 0;
};

SmallVector<func::CallOp> callsOnParameters(ModuleOp module) {
  SmallVector<func::CallOp> calls;
  module.walk([&](func::CallOp call) {
    auto isExternal = [](Value operand) { return operand.getDefiningOp<GlobalLoadConstOp>(); };
    if (llvm::any_of(call.getOperands(), isExternal))
      calls.push_back(call);
  });
  return calls;
}

void eraseUnreadParameters(ModuleOp module) {
  DenseSet<StringAttr> read;
  module.walk([&](GlobalLoadConstOp load) {
    if (load->use_empty())
      load.erase();
    else
      read.insert(load.getGlobal().getLeafReference());
  });
  for (GlobalOp global : llvm::make_early_inc_range(module.getOps<GlobalOp>()))
    if (global->hasAttr(kParameterAttr) && !read.contains(global.getSymNameAttr()))
      global.erase();
}

} // namespace

LogicalResult deferConstants(ModuleOp module, const Compilation &compilation) {
  if (!module->hasAttr(kParametersAttr))
    return success();

  Deferrer deferrer(module);
  auto cutting = llvm::filter_to_vector(
      callsOnParameters(module), [&](func::CallOp call) { return deferrer.cutsShards(call); });
  if (failed(evaluateForEachRank(cutting, compilation,
                                 std::bind_front(&Deferrer::storeShards, &deferrer))))
    return failure();

  for (func::CallOp call : callsOnParameters(module))
    deferrer.defer(call);
  if (failed(deferrer.finish(compilation)))
    return failure();
  eraseUnreadParameters(module);
  return success();
}

} // namespace tegula
