#include "compiler/import/stablehlo/lowering/host_calls.h"

#include "compiler/import/builder/host_call.h"
#include "compiler/import/stablehlo/lowering/rules.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/verify/verification.h"

#include <llvm/Support/Regex.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

constexpr StringLiteral kHostTarget = "tegula.host_call";
constexpr StringLiteral kTargetAttr = "call_target_name";
constexpr StringLiteral kAliasesAttr = "output_operand_aliases";

/// The attributes that describe a custom call, and are no constants for its function.
constexpr StringRef kOwnAttributes[] = {
    kTargetAttr,      kHostFunctionAttr,          kAliasesAttr,
    "api_version",    "backend_config",           "has_side_effect",
    "result_layouts", "called_computations",      "operand_layouts",
    "result_tilings", "indices_of_shape_operands"};

/// The targets that XLA, JAX, TensorFlow, PyTorch/XLA and their vendors' libraries have taken.
bool isFrameworksOwn(StringRef target) {
  static const llvm::Regex kFamilies(
      "^(stablehlo|mhlo|chlo|sdy|xla|tf|tegula|check)\\.|-(start|done)$|"
      "^(__|_SPMD|(lapack|blas|ducc|dynamic_ducc|magma|mosaic|tpu|triton|xla)_)|"
      "^(cu|hip|rocm|oneapi)(solver|blas|sparse|dnn|hybrid)[0-9]*_|"
      "^(cpu|cu|hip|oneapi)_(cholesky_update|csr_sparse_dense|lu_pivots_to_permutation|"
      "threefry2x32|tridiagonal_solve_perturbed)(_ffi)?$|"
      "^(Sharding|SPMDFullToShardShape|SPMDShardToFullShape)$|"
      "^(Cholesky|CreateBuffer|CustomSPMDPartitioning|Eigh|InspectSharding|LuDecomposition|"
      "PartialReduce|Pin|ProductOfElementaryHouseholderReflectors|Qr|TopK|Unpin|"
      "Resize(Bilinear|Nearest)(Grad)?|dce_sink|"
      "tridiagonal_solve_perturbed_ffi)$");
  return target.empty() || (kFamilies.match(target) && target != "tegula.print");
}

bool hasItems(Operation *op, StringRef name) {
  auto list = op->getAttrOfType<ArrayAttr>(name);
  return list && !list.empty();
}

bool isInTensorArithmetic(Operation *op) {
  while ((op = op->getParentOp()))
    if (isTensorArithmetic(op))
      return true;
  return false;
}

// A function takes and gives only tensors, so a scalar travels in one of rank 0.

Type boxedType(Type type) {
  if (!type.isIntOrIndexOrFloat() && !isa<ComplexType>(type))
    return type;
  return RankedTensorType::get({}, type.isIndex() ? IntegerType::get(type.getContext(), 64) : type);
}

Value box(ImplicitLocOpBuilder &builder, Value value) {
  Type type = boxedType(value.getType());
  if (type == value.getType())
    return value;
  if (value.getType().isIndex())
    value = arith::IndexCastOp::create(builder, builder.getI64Type(), value);
  return tensor::FromElementsOp::create(builder, type, value);
}

Value unbox(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (type == value.getType())
    return value;
  value = tensor::ExtractOp::create(builder, value, ValueRange());
  return type.isIndex() ? arith::IndexCastOp::create(builder, type, value) : value;
}

/// As in IREE, the function has effects unless it is declared with `nosideeffects`.
void callOnHost(func::CallOp call, func::FuncOp declaration) {
  ImplicitLocOpBuilder builder(call.getLoc(), call);
  OperationState state(call.getLoc(), "stablehlo.custom_call");
  for (Value operand : call.getOperands())
    state.addOperands(box(builder, operand));
  llvm::append_range(state.types, llvm::map_range(call.getResultTypes(), boxedType));
  state.addAttribute(kTargetAttr, builder.getStringAttr(kHostTarget));
  state.addAttribute(kHostFunctionAttr, declaration.getSymNameAttr());
  state.addAttribute("has_side_effect",
                     builder.getBoolAttr(!declaration->hasAttr("nosideeffects")));

  Operation *custom = builder.create(state);
  for (auto [old, boxed] : llvm::zip(call.getResults(), custom->getResults()))
    old.replaceAllUsesWith(unbox(builder, boxed, old.getType()));
  call.erase();
}

SmallVector<NamedAttribute> constantsOf(const SourceOp &op) {
  SmallVector<NamedAttribute> constants;
  for (NamedAttribute attribute : op.source->getAttrDictionary()) {
    StringRef name = attribute.getName();
    bool isConfiguration = name == "backend_config" || name == "mhlo.backend_config";
    if (auto fields = dyn_cast<DictionaryAttr>(attribute.getValue()); fields && isConfiguration)
      llvm::append_range(constants, fields);
    else if (isConfiguration ? attribute.getValue() != op.builder.getStringAttr("")
                             : !name.contains('.') && !llvm::is_contained(kOwnAttributes, name))
      constants.push_back(attribute);
  }
  return constants;
}

/// The dimensions of one operand or result in the order of its memory, outermost first.
Dimensions memoryOrderOf(const SourceOp &op, StringRef layouts, size_t number, int64_t rank) {
  auto list = dyn_cast_if_present<ArrayAttr>(op.attributes.get(layouts));
  if (!list || list.empty())
    return dimensionsBelow(rank);

  // A token is a tensor here, but its layout is empty.
  auto layout = number < list.size() ? dyn_cast<DenseIntElementsAttr>(list[number]) : nullptr;
  if (layout && layout.empty() && rank == 1)
    return {0};
  if (!op.require(layout && layout.size() == rank,
                  "'" + layouts + "' must list the dimensions of each tensor"))
    return dimensionsBelow(rank);

  Dimensions order;
  for (const APInt &dimension : layout)
    order.insert(order.begin(), dimension.trySExtValue().value_or(-1));
  return requireDimensions(op.builder, order, rank, "'" + layouts + "'") ? order
                                                                         : dimensionsBelow(rank);
}

Tensor permuted(GraphBuilder &builder, const Tensor &tensor, ArrayRef<int64_t> order) {
  return llvm::is_sorted(order) ? tensor : transpose(builder, tensor, order);
}

/// Its shape is still in the program's order of dimensions.
HostResult describeResult(const SourceOp &op, unsigned number) {
  HostResult result{op.resultElements[number], {}};
  auto type = dyn_cast<RankedTensorType>(op.source->getResult(number).getType());
  if (op.operands.size() < op.source->getNumOperands())
    llvm::append_range(result.shape, op.declaredShape(number));
  else if (op.require(type != nullptr, "every result must have a rank"))
    result.shape = knownSizesOf(type);
  return result;
}

void noteUpdates(const SourceOp &op, MutableArrayRef<HostResult> results) {
  auto aliases = dyn_cast_if_present<ArrayAttr>(op.attributes.get(kAliasesAttr));
  for (Attribute alias : aliases ? aliases.getValue() : ArrayRef<Attribute>()) {
    Attributes fields(op.builder, dyn_cast<DictionaryAttr>(alias));
    Dimensions path = fields.integers("output_tuple_indices");
    int64_t number = path.empty() ? 0 : path.front();
    int64_t operand = fields.integer("operand_index");
    if (op.require(number >= 0 && number < std::ssize(results) && operand >= 0 &&
                       operand < std::ssize(op.operands) &&
                       op.operands[operand].rank() == std::ssize(results[number].shape),
                   "an alias must name a result and an operand of one type"))
      results[number].updated = operand;
  }
}

Tensors lowerHostCall(const SourceOp &op) {
  HostCall call{op.attributes.string(kHostFunctionAttr).str()};
  if (!op.require(!call.function.empty(), "'host_function' must be a name"))
    return {};
  op.require(!isInTensorArithmetic(op.source), "a host function cannot be called for each element");
  op.require(!hasItems(op.source, "called_computations"),
             "a host function cannot be given 'called_computations'");

  auto isToken = [&](Type type) {
    return type == RankedTensorType::get(0, op.builder.getI1Type());
  };
  call.hasEffects =
      op.attributes.flag("has_side_effect") || llvm::any_of(op.source->getResultTypes(), isToken);
  call.attributes = constantsOf(op);
  for (auto [number, operand] : llvm::enumerate(op.operands))
    call.arguments.push_back(permuted(
        op.builder, operand, memoryOrderOf(op, "operand_layouts", number, operand.rank())));

  SmallVector<Dimensions> orders;
  for (unsigned number : llvm::seq(op.source->getNumResults())) {
    HostResult result = describeResult(op, number);
    orders.push_back(memoryOrderOf(op, "result_layouts", number, std::ssize(result.shape)));
    result.shape = llvm::map_to_vector(orders.back(), [&](int64_t at) { return result.shape[at]; });
    call.results.push_back(result);
  }
  noteUpdates(op, call.results);

  Tensors results = callHost(op.builder, std::move(call));
  for (auto [result, order] : llvm::zip(results, orders))
    result = permuted(op.builder, result, invertPermutationVector(order));
  return results;
}

/// Flattening would change the numbers by which an alias names tensors.
bool hasAliasInTuple(Operation *op) {
  SmallVector<Type> types(op->getOperandTypes());
  auto whole = op->getNumResults() == 1 ? dyn_cast<TupleType>(op->getResult(0).getType()) : nullptr;
  llvm::append_range(types, whole ? TypeRange(whole.getTypes()) : TypeRange(op->getResultTypes()));
  return hasItems(op, kAliasesAttr) && llvm::any_of(types, llvm::IsaPred<TupleType>);
}

} // namespace

void callDeclarationsOnHost(ModuleOp module) {
  if (llvm::none_of(module.getOps<func::FuncOp>(), std::mem_fn(&func::FuncOp::isExternal)))
    return;
  SymbolTable symbols(module);
  module.walk([&](func::CallOp call) {
    if (auto callee = symbols.lookup<func::FuncOp>(call.getCallee()); callee && callee.isExternal())
      callOnHost(call, callee);
  });
}

LogicalResult callUnknownTargetsOnHost(ModuleOp module) {
  WalkResult walk = module.walk([](Operation *op) -> WalkResult {
    if (op->getName().getStringRef() != "stablehlo.custom_call")
      return success();
    auto target = op->getAttrOfType<StringAttr>(kTargetAttr);
    if (RuleTable::get().find(op) || isFrameworksOwn(target) || hasItems(op, "called_computations"))
      return success();
    if (hasAliasInTuple(op))
      return LogicalResult(badInput(op->getLoc())
                           << target.getValue() << ": aliases inside tuples are not supported");

    op->setAttr(kHostFunctionAttr, target);
    op->setAttr(kTargetAttr, StringAttr::get(op->getContext(), kHostTarget));
    return success();
  });
  return failure(walk.wasInterrupted());
}

void addHostCallRules(RuleTable &table) {
  table.add(Rule{("@" + kHostTarget).str(), lowerHostCall, atLeast(0), Keeps, atLeast(0)});
}

} // namespace tegula::stablehlo
