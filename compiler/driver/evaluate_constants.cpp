#include "compiler/driver/evaluate_constants.h"

#include "compiler/backend/cpu/targets.h"
#include "compiler/driver/modules.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"
#include "runtime/api/tegula.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/DialectResourceBlobManager.h>

using namespace mlir;

namespace tegula {
namespace {

/// How many times larger than a call's constants the distinct values of all processes may be. The
/// shards of a weight add up to one, but for padding. A guess.
constexpr uint64_t kMostGrowthOverRanks = 3;

/// Counts the ops that name each blob, and frees a blob when the last of them goes.
class BlobUses {
public:
  void addAllUnder(Operation *root) {
    root->walk([&](Operation *op) {
      for (NamedAttribute attribute : op->getAttrDictionary())
        add(attribute.getValue());
    });
  }

  void add(Attribute constant) {
    if (auto resource = dyn_cast<DenseResourceElementsAttr>(constant))
      ++counts_[resource.getRawHandle().getKey()];
  }

  void remove(Attribute constant) {
    auto resource = dyn_cast<DenseResourceElementsAttr>(constant);
    if (resource && --counts_[resource.getRawHandle().getKey()] == 0)
      releaseBlob(resource);
  }

private:
  llvm::StringMap<int64_t> counts_;
};

/// A loaded module and a session on it.
class Evaluator {
public:
  explicit Evaluator(std::string moduleBytes) : bytes_(std::move(moduleBytes)) {}
  Evaluator(const Evaluator &) = delete;
  Evaluator &operator=(const Evaluator &) = delete;
  ~Evaluator() {
    tegula_session_destroy(session_);
    tegula_module_destroy(module_);
  }

  tegula_status load() {
    tegula_status status =
        tegula_module_load_memory(bytes_.data(), bytes_.size(), nullptr, &module_);
    return status == TEGULA_OK ? tegula_session_create(module_, nullptr, &session_) : status;
  }

  /// Fills `results`, one blob for each result of `call`. An operand that is no constant is `rank`.
  tegula_status run(func::CallOp call, SmallVectorImpl<AsmResourceBlob> &results,
                    ElementsAttr rank = nullptr);

private:
  std::string bytes_;
  tegula_module *module_ = nullptr;
  tegula_session *session_ = nullptr;
};

ElementsAttr constantOf(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant ? dyn_cast<ElementsAttr>(constant.getValue()) : nullptr;
}

tegula_status Evaluator::run(func::CallOp call, SmallVectorImpl<AsmResourceBlob> &results,
                             ElementsAttr rank) {
  size_t function = 0;
  tegula_status status =
      tegula_module_find_function(module_, call.getCallee().str().c_str(), &function);
  if (status != TEGULA_OK)
    return status;

  std::vector<ConstantBytes> inputs;
  for (Value operand : call.getOperands())
    inputs.emplace_back(constantOf(operand) ? constantOf(operand) : rank);

  const tegula_signature &signature = *tegula_module_signature(module_, function);
  SmallVector<tegula_tensor> arguments;
  for (auto [number, input] : llvm::enumerate(inputs)) {
    const tegula_parameter &parameter = signature.arguments[number];
    arguments.push_back(
        {parameter.element_type, parameter.rank, parameter.shape, input.data().data()});
  }

  SmallVector<tegula_buffer> destinations;
  for (Type type : call.getResultTypes()) {
    results.push_back(allocateBlob(staticSizeBytes(cast<RankedTensorType>(type)).value_or(0)));
    MutableArrayRef<char> bytes = results.back().getMutableData();
    destinations.push_back({bytes.data(), bytes.size()});
  }

  SmallVector<tegula_tensor> described(results.size());
  return tegula_session_call(session_, function, arguments.data(), arguments.size(),
                             destinations.data(), described.data(), described.size());
}

LogicalResult check(tegula_status status, Location location) {
  if (status == TEGULA_OK)
    return success();
  return (status == TEGULA_RESOURCE_FAILED ? resourceFailure(location) : emitError(location))
         << "cannot compute a constant: " << tegula_last_error();
}

/// A splat has no bytes for each of its elements, so it cannot be lent to a call.
LogicalResult checkCall(func::CallOp call) {
  auto isLendable = [](Value operand) {
    ElementsAttr constant = constantOf(operand);
    return constant && (constant.getNumElements() == 1 || !isa<SplatElementsAttr>(constant));
  };
  auto hasSize = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && staticSizeBytes(tensor);
  };
  if (llvm::all_of(call.getOperands(), isLendable) && llvm::all_of(call.getResultTypes(), hasSize))
    return success();
  return call.emitOpError("must take constants that are no splats, and give static tensors");
}

TypeAttr callerType(Type type) {
  auto tensor = cast<RankedTensorType>(type);
  if (tensor.getElementType().isIndex())
    tensor = tensor.clone(IntegerType::get(type.getContext(), 64));
  return TypeAttr::get(tensor);
}

/// Moves the functions into a program of their own, as its entries.
OwningOpRef<ModuleOp> takeFunctions(ArrayRef<func::FuncOp> functions) {
  OwningOpRef<ModuleOp> program = ModuleOp::create(functions.front()->getParentOp()->getLoc());
  for (func::FuncOp function : functions) {
    function->moveBefore(program->getBody(), program->getBody()->end());
    function.setPublic();

    Builder builder(function);
    auto describe = [&](Type type) {
      return builder.getDictionaryAttr({builder.getNamedAttr(kCallerTypeAttr, callerType(type))});
    };
    function.setAllArgAttrs(llvm::map_to_vector(function.getArgumentTypes(), describe));
    function.setAllResultAttrs(llvm::map_to_vector(function.getResultTypes(), describe));
  }
  return program;
}

/// Calls on the same weights, as several functions of one model have, come together. The weights
/// can then be freed before the next are touched.
SmallVector<func::CallOp> orderByWeights(ArrayRef<func::CallOp> calls) {
  llvm::MapVector<Attribute, SmallVector<func::CallOp, 2>> groups;
  for (func::CallOp call : calls)
    groups[call.getNumOperands() == 0 ? nullptr : constantOf(call.getOperand(0))].push_back(call);

  SmallVector<func::CallOp> ordered;
  for (const auto &group : groups)
    llvm::append_range(ordered, group.second);
  return ordered;
}

void eraseUnusedConstants(ArrayRef<Value> values, BlobUses &uses) {
  for (Value value : values) {
    if (value.use_empty() && constantOf(value)) {
      uses.remove(constantOf(value));
      value.getDefiningOp()->erase();
    }
  }
}

void replaceCall(func::CallOp call, MutableArrayRef<AsmResourceBlob> results, BlobUses &uses) {
  OpBuilder builder(call);
  for (auto [result, bytes] : llvm::zip_equal(call.getResults(), results)) {
    ElementsAttr value = makeConstant(cast<RankedTensorType>(result.getType()), std::move(bytes));
    uses.add(value);
    result.replaceAllUsesWith(arith::ConstantOp::create(builder, call.getLoc(), value));
  }

  SetVector<Value> operands(call.operand_begin(), call.operand_end());
  call.erase();
  eraseUnusedConstants(operands.getArrayRef(), uses);
}

/// Frees the blobs that none of them names.
SmallVector<Operation *> findLivePrograms(ModuleOp module, const Compilation &compilation) {
  SmallVector<Operation *> programs(compilation.otherPrograms.begin(),
                                    compilation.otherPrograms.end());
  programs.push_back(module);
  if (StepObserver *observer = compilation.monitor.observer())
    llvm::append_range(programs, observer->keptPrograms());
  releaseUnusedBlobs(programs);
  return programs;
}

/// Takes the functions out of `module`. Null after an error.
std::unique_ptr<Evaluator> startEvaluator(ModuleOp module, ArrayRef<func::FuncOp> functions,
                                          Monitor &monitor) {
  FailureOr<Target> host = cpuTarget("host", *module.getContext());
  if (failed(host))
    return nullptr;
  FailureOr<std::string> bytes = compileHoisted(functions, *host, monitor);
  if (failed(bytes))
    return nullptr;
  auto evaluator = std::make_unique<Evaluator>(std::move(*bytes));
  return succeeded(check(evaluator->load(), module.getLoc())) ? std::move(evaluator) : nullptr;
}

/// Each value counts as a use. Gives whether they stayed small enough.
FailureOr<bool> runForEachRank(func::CallOp call, Evaluator &evaluator, BlobUses &uses,
                               ValuesByRank &values) {
  Builder builder(call);
  DenseSet<Attribute> distinct;
  uint64_t distinctBytes = 0;
  for (int32_t rank : llvm::seq(static_cast<int32_t>(processCountOf(call)))) {
    SmallVector<AsmResourceBlob> results;
    auto number = DenseElementsAttr::get(RankedTensorType::get({}, builder.getI32Type()), rank);
    if (failed(check(evaluator.run(call, results, number), call.getLoc())))
      return failure();

    for (auto [type, bytes, list] : llvm::zip_equal(call.getResultTypes(), results, values)) {
      size_t sizeBytes = bytes.getData().size();
      list.push_back(makeConstant(cast<RankedTensorType>(type), std::move(bytes)));
      uses.add(list.back());
      distinctBytes += distinct.insert(list.back()).second ? sizeBytes : 0;
    }
    if (distinctBytes / kMostGrowthOverRanks > constantBytesOf(call))
      return false;
  }
  return true;
}

} // namespace

uint64_t constantBytesOf(func::CallOp call) {
  uint64_t bytes = 0;
  for (Value operand : call.getOperands())
    if (constantOf(operand))
      bytes += staticSizeBytes(cast<RankedTensorType>(operand.getType())).value_or(0);
  return bytes;
}

LogicalResult evaluateForEachRank(ArrayRef<func::CallOp> calls, const Compilation &compilation,
                                  function_ref<void(func::CallOp, const ValuesByRank &)> take) {
  if (calls.empty())
    return success();
  auto module = calls.front()->getParentOfType<ModuleOp>();
  BlobUses uses;
  for (Operation *program : findLivePrograms(module, compilation))
    uses.addAllUnder(program);

  // The functions themselves stay, for the calls that `take` is not given.
  SymbolTable symbols(module);
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  auto copies = llvm::map_to_vector(calls, [&](func::CallOp call) {
    return cast<func::FuncOp>(builder.clone(*symbols.lookup(call.getCallee())));
  });
  std::unique_ptr<Evaluator> evaluator = startEvaluator(module, copies, compilation.monitor);
  if (!evaluator)
    return failure();

  for (func::CallOp call : calls) {
    ValuesByRank values(call.getNumResults());
    FailureOr<bool> isSmallEnough = runForEachRank(call, *evaluator, uses, values);
    if (failed(isSmallEnough))
      return failure();
    if (!*isSmallEnough) {
      for (ArrayRef<ElementsAttr> list : values)
        llvm::for_each(list, [&](ElementsAttr value) { uses.remove(value); });
      continue;
    }
    SetVector<Value> operands(call.operand_begin(), call.operand_end());
    take(call, values);
    eraseUnusedConstants(operands.getArrayRef(), uses);
  }
  return success();
}

FailureOr<std::string> compileHoisted(ArrayRef<func::FuncOp> functions, const Target &target,
                                      Monitor &monitor) {
  TargetedProgram program{takeFunctions(functions), target};
  std::string bytes;
  llvm::raw_string_ostream out(bytes);
  if (failed(runStages(*program.module, Form::Graph, Form::Kernel, {monitor, target})) ||
      failed(emitModule(program, monitor, {}, out)))
    return failure();
  return bytes;
}

LogicalResult evaluateConstants(ModuleOp module, const Compilation &compilation) {
  SmallVector<Operation *> programs = findLivePrograms(module, compilation);
  SmallVector<func::CallOp> calls;
  module.walk([&](func::CallOp call) { calls.push_back(call); });
  if (calls.empty())
    return success();
  for (func::CallOp call : calls)
    if (failed(checkCall(call)))
      return failure();

  auto hoisted = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        [](func::FuncOp function) { return !function.isPublic(); });
  std::unique_ptr<Evaluator> evaluator = startEvaluator(module, hoisted, compilation.monitor);
  if (!evaluator)
    return failure();

  BlobUses uses;
  for (Operation *program : programs)
    uses.addAllUnder(program);
  for (func::CallOp call : orderByWeights(calls)) {
    SmallVector<AsmResourceBlob> results;
    if (failed(check(evaluator->run(call, results), call.getLoc())))
      return failure();
    replaceCall(call, results, uses);
  }
  return success();
}

} // namespace tegula
