// The verifiers of the graph form and the dispatched form, and what they share with the planned
// one.
#include "compiler/ir/verify/verification.h"

#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {
namespace {

bool isScalarType(Type type) {
  if (auto complex = dyn_cast<ComplexType>(type))
    return isa<FloatType>(complex.getElementType());
  return type.isSignlessIntOrIndexOrFloat();
}

bool isValueType(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? !tensor.getEncoding() && isScalarType(tensor.getElementType())
                : isScalarType(type) || isa<tg::BufferType>(type);
}

bool hasOnlyTypes(Operation *op, function_ref<bool(Type)> isAllowed) {
  return llvm::all_of(op->getOperandTypes(), isAllowed) &&
         llvm::all_of(op->getResultTypes(), isAllowed);
}

bool isControlFlow(Operation *op) {
  return isa<scf::IfOp, scf::ForOp, scf::WhileOp, scf::ConditionOp, scf::YieldOp>(op);
}

bool isScalarCode(Operation *op) {
  if (isa<tensor::DimOp, tensor::ExtractOp>(op))
    return true;
  bool isKnown = isControlFlow(op) || isa<linalg::IndexOp, linalg::YieldOp, tg::YieldOp>(op) ||
                 isa_and_present<arith::ArithDialect, math::MathDialect, complex::ComplexDialect>(
                     op->getDialect());
  return isKnown && hasOnlyTypes(op, isScalarType);
}

LogicalResult verifyWrites(linalg::GenericOp generic) {
  if (!generic.hasPureTensorSemantics() || generic.getNumResults() == 0)
    return generic.emitOpError("must make tensors out of tensors");

  SmallVector<unsigned> parallelLoops;
  generic.getParallelDims(parallelLoops);
  for (OpOperand &init : generic.getDpsInitsMutable()) {
    AffineMap map = generic.getMatchingIndexingMap(&init);
    auto isWritten = [&](unsigned loop) { return map.isFunctionOfDim(loop); };
    if (!map.isProjectedPermutation() || !llvm::all_of(parallelLoops, isWritten))
      return generic.emitOpError()
             << "must write through a projected permutation that covers its parallel loops, got "
             << AffineMapAttr::get(map);
  }
  return success();
}

LogicalResult verifySlice(Operation *op, RankedTensorType part, RankedTensorType whole) {
  if (part.getRank() != whole.getRank())
    return op->emitOpError("must keep the rank");
  return success();
}

LogicalResult verifyTypes(Operation *op) {
  SmallVector<Type> types(op->getResultTypes());
  for (Region &region : op->getRegions())
    llvm::append_range(types, region.getArgumentTypes());

  for (Type type : types)
    if (!isValueType(type))
      return op->emitOpError() << "needs ranked tensors and scalars, all signless, got " << type;
  return success();
}

/// Checks an op for which `isTensorArithmetic` holds, and the scalar code in its regions.
LogicalResult verifyTensorArithmetic(Operation *op) {
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
    return verifySlice(op, slice.getType(), slice.getSourceType());
  if (auto slice = dyn_cast<tensor::InsertSliceOp>(op))
    return verifySlice(op, slice.getSourceType(), slice.getType());
  if (auto generic = dyn_cast<linalg::GenericOp>(op); generic && failed(verifyWrites(generic)))
    return failure();

  WalkResult walk = op->walk([&](Operation *inner) -> WalkResult {
    if (inner == op || isScalarCode(inner))
      return success();
    return inner->emitOpError() << "is not scalar code, so it cannot be inside " << op->getName();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult verifyBlock(Block &block, function_ref<LogicalResult(Operation *)> verifyOp) {
  for (Operation &op : block) {
    if (failed(verifyTypes(&op)) || failed(verifyOp(&op)))
      return failure();
    if (isTensorArithmetic(&op))
      continue;
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        if (failed(verifyBlock(inner, verifyOp)))
          return failure();
  }
  return success();
}

LogicalResult verifyFunction(func::FuncOp function,
                             function_ref<LogicalResult(Operation *)> verifyOp) {
  if (!function.getBody().hasOneBlock())
    return function.emitOpError("must have a body of one block");
  if (failed(verifyTypes(function)))
    return failure();
  return verifyBlock(function.front(), verifyOp);
}

LogicalResult verifyKernelOp(Operation *op) {
  if (isTensorArithmetic(op))
    return verifyTensorArithmetic(op);
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (isa<ElementsAttr>(constant.getValue()) && !isa<SplatElementsAttr>(constant.getValue()))
      return op->emitOpError("in a kernel must be a scalar or a splat");
    return success();
  }
  if (isScalarCode(op) || isa<tensor::EmptyOp, tg::ReshapeOp, func::ReturnOp>(op))
    return success();
  return op->emitOpError("is not allowed in a kernel of the dispatched form");
}

/// Checks that the module holds only globals and functions of one block, and runs `verifyOp` on the
/// host code. It is not run on the ops inside tensor arithmetic.
LogicalResult verifyHostCode(ModuleOp module, function_ref<LogicalResult(Operation *)> verifyOp) {
  for (Operation &op : *module.getBody()) {
    if (auto global = dyn_cast<ml_program::GlobalOp>(op)) {
      if (!global.getIsMutable() && !isa_and_present<ml_program::ExternAttr>(global.getValueAttr()))
        return op.emitOpError("must be mutable or external; any other global becomes a constant");
      continue;
    }

    auto function = dyn_cast<func::FuncOp>(op);
    if (!function)
      return op.emitOpError("is neither a function nor a global");
    if (kernelKind(function))
      continue;
    if (!function.isPublic())
      return op.emitOpError("must be public; any other host function is inlined");
    if (failed(verifyFunction(function, verifyOp)))
      return failure();
  }
  return success();
}

/// Whether `op` is one that host code may hold in both the graph form and the dispatched form.
bool isHostOp(Operation *op) {
  if (isa<arith::ConstantOp>(op) && isa<RankedTensorType>(op->getResult(0).getType()))
    return true;
  return isHostArithmetic(op) || isControlFlow(op) ||
         isa<func::ReturnOp, ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp,
             ml_program::GlobalStoreOp, tensor::DimOp, tensor::EmptyOp, tensor::ExtractOp,
             tg::CheckOp, tg::ExchangeOp, tg::HostCallOp, tg::RankOp, tg::ReshapeOp>(op);
}

LogicalResult verifyDispatchedHostOp(Operation *op, const SymbolTable &symbols) {
  if (auto dispatch = dyn_cast<tg::DispatchOp>(op)) {
    auto kernel = symbols.lookup<func::FuncOp>(dispatch.getKernel());
    if (!kernel || !kernelKind(kernel))
      return op->emitOpError("must name a kernel of a known kind");
    return success();
  }

  if (auto dim = dyn_cast<tensor::DimOp>(op); dim && !isFunctionArgument(dim.getSource()))
    return op->emitOpError("in the dispatched form must ask an argument of the function");
  if (isHostOp(op))
    return success();
  return op->emitOpError("is not allowed in the host code of the dispatched form");
}

} // namespace

bool isFunctionArgument(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && isa<func::FuncOp>(argument.getOwner()->getParentOp());
}

bool isHostArithmetic(Operation *op) {
  return isa_and_present<arith::ArithDialect>(op->getDialect()) &&
         hasOnlyTypes(op, [](Type type) { return type.isSignlessIntOrIndex(); });
}

bool isTensorArithmetic(Operation *op) {
  return isa<linalg::GenericOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tg::ScatterOp,
             tg::SortOp, tg::ScanOp>(op);
}

LogicalResult verifyDispatchedKernel(func::FuncOp kernel) {
  if (!kernel.isPrivate())
    return kernel.emitOpError("is a kernel, so it must be private");
  if (isJoined(kernel))
    return kernel.emitOpError("is joined, as only a kernel of the kernel form may be");

  for (unsigned result = 0; result < kernel.getNumResults(); ++result) {
    std::optional<unsigned> updated = updatedArgument(kernel, result);
    if (updated && (*updated >= kernel.getNumArguments() ||
                    !isa<RankedTensorType>(kernel.getArgumentTypes()[*updated])))
      return kernel.emitOpError() << "updates argument " << *updated << ", which is no tensor";
  }
  return verifyFunction(kernel, verifyKernelOp);
}

LogicalResult verifyGraphForm(ModuleOp module) {
  if (SmallVector<func::FuncOp> kernels = kernelsOf(module); !kernels.empty())
    return kernels.front().emitOpError("is a kernel, and the graph form has none");

  return verifyHostCode(module, [](Operation *op) -> LogicalResult {
    if (isTensorArithmetic(op))
      return verifyTensorArithmetic(op);
    if (isHostOp(op))
      return success();
    return op->emitOpError("is not allowed in the host code of the graph form");
  });
}

LogicalResult verifyDispatchedForm(ModuleOp module) {
  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(verifyDispatchedKernel(kernel)))
      return failure();

  SymbolTable symbols(module);
  return verifyHostCode(module, [&](Operation *op) { return verifyDispatchedHostOp(op, symbols); });
}

} // namespace tegula
