#include "compiler/ir/dialect/buffer_ops.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/routines.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula {
namespace {

/// The first tile, the end tile and the scratch.
constexpr size_t kTrailingArguments = 3;

bool isFlatBuffer(Type type) {
  auto buffer = dyn_cast<MemRefType>(type);
  return buffer && buffer.getRank() == 1 && buffer.getLayout().isIdentity() &&
         buffer.getElementType().isSignlessIntOrIndexOrFloat();
}

bool isKernelType(Type type) {
  if (auto vector = dyn_cast<VectorType>(type))
    return vector.getRank() == 1;
  return type.isSignlessIntOrIndexOrFloat() || isFlatBuffer(type);
}

bool isKernelOp(Operation *op) {
  if (isa<arith::RemFOp>(op))
    return false;
  if (isa<memref::AllocaOp, memref::CopyOp>(op))
    return isJoined(op->getParentOfType<func::FuncOp>());
  if (auto call = dyn_cast<func::CallOp>(op)) {
    auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, call.getCalleeAttr());
    return isRoutine(callee) || (isJoined(op->getParentOfType<func::FuncOp>()) &&
                                 kernelKind(callee) && !isJoined(callee));
  }
  if (isa_and_present<arith::ArithDialect, scf::SCFDialect, vector::VectorDialect>(
          op->getDialect()))
    return true;
  if (isa<tg::RoundPairOp, tg::QuickExp2Op, tg::QuickReciprocalOp>(op))
    return true;
  if (isa<tg::ThreadOp, tg::SharedMemoryOp, tg::BarrierOp, tg::ShuffleOp, tg::CopyAsyncOp,
          tg::AwaitCopiesOp, tg::LoadMatricesOp, tg::MmaOp>(op))
    return true;
  if (isa<tg::LoadWordsOp, tg::DotBytesOp, tg::PermuteBytesOp, tg::MmaBytesOp>(op))
    return true;
  if (isWarpgroupOp(op))
    return true;
  if (isa<tg::WidenHalfOp, tg::MatrixSumsOp, tg::MultiplyMatricesOp, tg::StoreMatricesOp>(op))
    return true;
  return isa<func::ReturnOp, memref::LoadOp, memref::StoreOp, memref::ViewOp, memref::PrefetchOp,
             memref::AtomicRMWOp, tg::IntrinsicOp, tg::TileMatmulOp, math::AbsFOp, math::AbsIOp,
             math::CeilOp, math::CopySignOp, math::CountLeadingZerosOp, math::CountTrailingZerosOp,
             math::CtPopOp, math::FloorOp, math::FmaOp, math::RoundEvenOp, math::SqrtOp,
             math::TruncOp>(op);
}

LogicalResult verifySignature(func::FuncOp kernel) {
  Builder builder(kernel);
  Type scratch = MemRefType::get({ShapedType::kDynamic}, builder.getI8Type());
  SmallVector<Type> trailing = {builder.getIndexType(), builder.getIndexType(), scratch};

  ArrayRef<Type> types = kernel.getArgumentTypes();
  if (kernel.isExternal() || kernel.getNumResults() != 0 ||
      types.take_back(kTrailingArguments) != ArrayRef(trailing))
    return kernel.emitOpError("must end in (first tile, end tile, scratch) and return nothing");

  for (Type type : types)
    if (!isFlatBuffer(type) && !type.isSignlessIntOrIndexOrFloat())
      return kernel.emitOpError() << "must take flat buffers and scalars, got " << type;
  return success();
}

LogicalResult verifyBody(func::FuncOp kernel) {
  WalkResult walk = kernel.getBody().walk([](Operation *op) -> WalkResult {
    if (!isKernelOp(op))
      return op->emitOpError("is not allowed in the kernel form");
    for (Type type : op->getResultTypes())
      if (!isKernelType(type))
        return op->emitOpError() << "must give scalars, flat vectors or flat buffers, got " << type;
    return success();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult verifyLaunch(tg::LaunchOp launch, const SymbolTable &symbols) {
  if (!launch.getTiles() || !launch.getScratchBytes())
    return launch.emitOpError("needs its tiles and its scratch in the kernel form");

  auto kernel = symbols.lookup<func::FuncOp>(launch.getKernel());
  if (!kernel || !kernelKind(kernel))
    return launch.emitOpError("must name a kernel");

  auto agree = [](Type given, Type taken) {
    return isa<tg::BufferType>(given) ? isa<MemRefType>(taken) : given == taken;
  };
  if (!llvm::equal(launch.getArguments().getTypes(),
                   kernel.getArgumentTypes().drop_back(kTrailingArguments), agree))
    return launch.emitOpError() << "does not match its kernel's type " << kernel.getFunctionType();
  return success();
}

} // namespace

LogicalResult verifyKernelForm(ModuleOp module) {
  for (func::FuncOp kernel : kernelsOf(module))
    if (failed(verifySignature(kernel)) || failed(verifyBody(kernel)))
      return failure();
  for (func::FuncOp routine : routinesOf(module))
    if (failed(verifyBody(routine)))
      return failure();

  SymbolTable symbols(module);
  for (func::FuncOp function : hostFunctionsOf(module)) {
    auto check = [&](tg::LaunchOp launch) -> WalkResult { return verifyLaunch(launch, symbols); };
    if (function.walk(check).wasInterrupted())
      return failure();
  }
  return success();
}

} // namespace tegula
