#include "compiler/driver/evaluate_constants.h"

#include "compiler/backend/cpu/targets.h"
#include "compiler/driver/modules.h"
#include "compiler/ir/dialect/constants.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"
#include "runtime/api/tegula.h"

#include <llvm/ADT/MapVector.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/DialectResourceBlobManager.h>

using namespace mlir;

namespace tegula {
namespace {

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

  /// Fills `results`, one blob for each result of `call`.
  tegula_status run(func::CallOp call, SmallVectorImpl<AsmResourceBlob> &results);

private:
  std::string bytes_;
  tegula_module *module_ = nullptr;
  tegula_session *session_ = nullptr;
};

ElementsAttr constantOf(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant ? dyn_cast<ElementsAttr>(constant.getValue()) : nullptr;
}

tegula_status Evaluator::run(func::CallOp call, SmallVectorImpl<AsmResourceBlob> &results) {
  size_t function = 0;
  tegula_status status =
      tegula_module_find_function(module_, call.getCallee().str().c_str(), &function);
  if (status != TEGULA_OK)
    return status;

  std::vector<ConstantBytes> inputs;
  for (Value operand : call.getOperands())
    inputs.emplace_back(constantOf(operand));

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

void replaceCall(func::CallOp call, MutableArrayRef<AsmResourceBlob> results, BlobUses &uses) {
  OpBuilder builder(call);
  for (auto [result, bytes] : llvm::zip_equal(call.getResults(), results)) {
    ElementsAttr value = makeConstant(cast<RankedTensorType>(result.getType()), std::move(bytes));
    uses.add(value);
    result.replaceAllUsesWith(arith::ConstantOp::create(builder, call.getLoc(), value));
  }

  SetVector<Value> operands(call.operand_begin(), call.operand_end());
  call.erase();
  for (Value operand : operands) {
    if (operand.use_empty()) {
      uses.remove(constantOf(operand));
      operand.getDefiningOp()->erase();
    }
  }
}

} // namespace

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
  SmallVector<Operation *> programs(compilation.otherPrograms.begin(),
                                    compilation.otherPrograms.end());
  programs.push_back(module);
  if (StepObserver *observer = compilation.monitor.observer())
    llvm::append_range(programs, observer->keptPrograms());
  releaseUnusedBlobs(programs);

  SmallVector<func::CallOp> calls;
  module.walk([&](func::CallOp call) { calls.push_back(call); });
  if (calls.empty())
    return success();
  for (func::CallOp call : calls)
    if (failed(checkCall(call)))
      return failure();

  FailureOr<Target> host = cpuTarget("host", *module.getContext());
  if (failed(host))
    return failure();
  auto hoisted = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        [](func::FuncOp function) { return !function.isPublic(); });
  FailureOr<std::string> bytes = compileHoisted(hoisted, *host, compilation.monitor);
  if (failed(bytes))
    return failure();
  Evaluator evaluator(std::move(*bytes));
  if (failed(check(evaluator.load(), module.getLoc())))
    return failure();

  BlobUses uses;
  for (Operation *program : programs)
    uses.addAllUnder(program);
  for (func::CallOp call : orderByWeights(calls)) {
    SmallVector<AsmResourceBlob> results;
    if (failed(check(evaluator.run(call, results), call.getLoc())))
      return failure();
    replaceCall(call, results, uses);
  }
  return success();
}

} // namespace tegula
