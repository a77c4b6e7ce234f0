#include "compiler/backend/cuda/image.h"

#include "compiler/backend/cuda/instructions.h"
#include "compiler/backend/cuda/tensor_maps.h"
#include "compiler/backend/cuda/warpgroup_instructions.h"
#include "compiler/backend/llvm/compile.h"
#include "compiler/backend/llvm/lowering.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/warpgroup_ops.h"
#include "format/gpu_abi.h"
#include "format/tensor_maps.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <mlir/Dialect/LLVMIR/LLVMAttrs.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <mutex>

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";
constexpr unsigned kGlobalAddressSpace = 1;
constexpr unsigned kSharedAddressSpace = 3;
constexpr unsigned kVectorAlignmentBytes = 16;
constexpr unsigned kSwizzleAlignmentBytes = 1024;
/// A kernel's parameters may take 4 KiB.
constexpr unsigned kMostParameters = 512;

/// Unlike a CPU's, these kernels leave short loops for LLVM to unroll. Nothing vectorizes them, but
/// neighbouring accesses are merged, before the code generator hides how their addresses are
/// related.
constexpr StringLiteral kPasses =
    "always-inline,globaldce,"
    "function(infer-address-spaces,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm),loop(indvars,loop-deletion),"
    "loop-unroll<O3;no-runtime;no-partial;no-peeling>,instcombine<no-verify-fixpoint>,"
    "correlated-propagation,loop-mssa(licm),gvn,instcombine<no-verify-fixpoint>,adce,simplifycfg,"
    "infer-alignment,load-store-vectorizer),cgscc(function-attrs)";

std::unique_ptr<llvm::TargetMachine> makeMachine(const Target &target) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });

  std::string error;
  const llvm::Target *found = llvm::TargetRegistry::lookupTarget(llvm::Triple(kTriple), error);
  if (!found)
    llvm::reportFatalInternalError(error.c_str());
  // The oldest version of PTX that has the architecture, so that old drivers take it too.
  StringRef version = target.hasWarpgroupProducts ? "+ptx80"
                      : target.cpu == "sm_80"     ? "+ptx70"
                                                  : "+ptx78";
  return std::unique_ptr<llvm::TargetMachine>(
      found->createTargetMachine(llvm::Triple(kTriple), target.cpu, version, llvm::TargetOptions(),
                                 std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

uint64_t sizeBytesOf(tg::SharedMemoryOp array) {
  Type element = array.getType().getElementType();
  uint64_t elementBytes = element.isIndex() ? 8 : element.getIntOrFloatBitWidth() / 8;
  return llvm::alignTo(array.getCount() * elementBytes, kVectorAlignmentBytes);
}

struct SharedArray {
  uint64_t sizeBytes;
  unsigned alignmentBytes;
};

/// Makes each array of shared memory a further argument. One that is swizzled comes first.
SmallVector<SharedArray> passSharedMemory(func::FuncOp kernel) {
  auto isSwizzled = [](tg::SharedMemoryOp op) { return op->hasAttr(kSwizzledAttr); };
  SmallVector<tg::SharedMemoryOp> ops;
  kernel.walk(
      [&](tg::SharedMemoryOp op) { ops.insert(isSwizzled(op) ? ops.begin() : ops.end(), op); });

  SmallVector<SharedArray> arrays;
  for (tg::SharedMemoryOp op : ops) {
    arrays.push_back(
        {sizeBytesOf(op), isSwizzled(op) ? kSwizzleAlignmentBytes : kVectorAlignmentBytes});
    op.replaceAllUsesWith(kernel.front().addArgument(op.getType(), op.getLoc()));
    op.erase();
  }
  kernel.setType(FunctionType::get(kernel.getContext(), kernel.front().getArgumentTypes(), {}));
  return arrays;
}

/// Without a size, it is the dynamic shared memory, whose size the launch gives.
llvm::Value *declareShared(llvm::IRBuilder<> &builder, llvm::Module &module,
                           std::optional<uint64_t> sizeBytes, unsigned alignmentBytes) {
  auto *type = llvm::ArrayType::get(builder.getInt8Ty(), sizeBytes.value_or(0));
  auto *array = new llvm::GlobalVariable(module, type, /*isConstant=*/false,
                                         sizeBytes ? llvm::GlobalValue::InternalLinkage
                                                   : llvm::GlobalValue::ExternalLinkage,
                                         sizeBytes ? llvm::UndefValue::get(type) : nullptr,
                                         "shared_" + std::to_string(module.global_size()), nullptr,
                                         llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
  array->setAlignment(llvm::Align(alignmentBytes));
  return builder.CreateAddrSpaceCast(array, builder.getPtrTy());
}

/// Arrays that are too large together lie one after another in the dynamic shared memory.
SmallVector<llvm::Value *> placeShared(llvm::IRBuilder<> &builder, llvm::Module &module,
                                       ArrayRef<SharedArray> arrays) {
  if (llvm::sum_of(llvm::map_range(arrays, [](SharedArray array) { return array.sizeBytes; })) <=
      format::kCudaStaticSharedBytes)
    return llvm::map_to_vector(arrays, [&](SharedArray array) {
      return declareShared(builder, module, array.sizeBytes, array.alignmentBytes);
    });

  llvm::Value *all = declareShared(builder, module, std::nullopt, kSwizzleAlignmentBytes);
  uint64_t offsetBytes = 0;
  return llvm::map_to_vector(arrays, [&](SharedArray array) {
    uint64_t start = std::exchange(offsetBytes, offsetBytes + array.sizeBytes);
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), all, start);
  });
}

void describeThreads(func::FuncOp kernel, llvm::Function &entry) {
  int64_t threads = workgroupSize(kernel).value_or(1);
  entry.addFnAttr("nvvm.reqntid", std::to_string(threads));
  // Otherwise the driver spills a few sums to fit one more workgroup on a core.
  if (kernelKind(kernel) == KernelKind::Contraction || kernelKind(kernel) == KernelKind::Attention)
    entry.addFnAttr("nvvm.minctasm", "1");
  if (kernel.walk([](tg::SetRegistersOp) { return WalkResult::interrupt(); }).wasInterrupted())
    entry.addFnAttr("nvvm.maxnreg", std::to_string(registersAtStart(threads)));
}

/// Threads must reach some of those together, so LLVM may not copy one into both sides of a branch.
void markAssemblyConvergent(llvm::Function &body) {
  for (llvm::Instruction &instruction : llvm::instructions(body))
    if (auto *call = dyn_cast<llvm::CallInst>(&instruction); call && call->isInlineAsm())
      call->setConvergent();
}

/// Buffers are `noalias`, which lets those that are only read go through the read-only cache.
/// Scratch and shared memory must not be: other threads change them at a barrier.
void addEntry(func::FuncOp kernel, const LoweredKernel &lowered, ArrayRef<SharedArray> shared) {
  llvm::IRBuilder<> builder(lowered.module->getContext());
  unsigned argumentCount = kernel.getNumArguments() - kTrailingArguments;
  // LLVM would lose a buffer's alignment in a cast to this address space.
  llvm::Type *global = builder.getPtrTy(kGlobalAddressSpace);
  SmallVector<llvm::Type *> types;
  for (llvm::Argument *parameter : ArrayRef(lowered.parameters).take_front(argumentCount))
    types.push_back(parameter->getType()->isPointerTy() ? global : builder.getInt64Ty());
  types.push_back(global);
  size_t maps = countTensorMaps(kernel);
  llvm::append_range(types, tensorMapParameters(builder, maps));

  auto *entry =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                             llvm::GlobalValue::ExternalLinkage, kernel.getName(), *lowered.module);
  entry->setCallingConv(llvm::CallingConv::PTX_Kernel);
  describeThreads(kernel, *entry);
  entry->addFnAttr("no-jump-tables", "true");
  entry->addFnAttr("no-builtins");
  for (llvm::Function *function : {entry, lowered.body})
    function->addFnAttr(llvm::Attribute::Convergent);
  lowered.body->addFnAttr(llvm::Attribute::AlwaysInline);
  markAssemblyConvergent(*lowered.body);
  builder.SetInsertPoint(llvm::BasicBlock::Create(builder.getContext(), "", entry));

  auto aligned = llvm::Attribute::getWithAlignment(builder.getContext(),
                                                   llvm::Align(format::kGpuBufferAlignment));
  entry->getArg(argumentCount)->addAttr(aligned);
  SmallVector<llvm::Value *> operands;
  for (unsigned number = 0; number < argumentCount; ++number) {
    llvm::Argument *argument = entry->getArg(number);
    bool isBuffer = argument->getType()->isPointerTy();
    if (isBuffer) {
      argument->addAttr(llvm::Attribute::NoAlias);
      argument->addAttr(aligned);
    }
    operands.push_back(
        isBuffer ? builder.CreateAddrSpaceCast(argument, builder.getPtrTy())
                 : scalarFromArgument(builder, argument, lowered.parameters[number]->getType()));
  }
  llvm::Value *tile =
      builder.CreateZExt(builder.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}),
                         builder.getInt64Ty());
  operands.append({tile, builder.CreateAdd(tile, builder.getInt64(1)),
                   builder.CreateAddrSpaceCast(entry->getArg(argumentCount), builder.getPtrTy())});
  llvm::append_range(operands, placeShared(builder, *lowered.module, shared));
  llvm::append_range(operands, takeTensorMaps(builder, *entry, maps));

  lowered.call(builder, operands);
  builder.CreateRetVoid();
}

void forbidUnrolling(func::FuncOp kernel) {
  MLIRContext *context = kernel.getContext();
  auto never =
      LLVM::LoopUnrollAttr::get(context, BoolAttr::get(context, true), {}, {}, {}, {}, {}, {});
  auto annotation = LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, never, {}, {}, {}, {}, {},
                                                  {}, {}, {}, {}, {}, {});
  kernel.walk([&](scf::ForOp loop) {
    if (loop->hasAttr(kRolledAttr))
      loop->setAttr("loop_annotation", annotation);
  });
}

std::unique_ptr<llvm::Module> lower(func::FuncOp kernel, llvm::LLVMContext &context) {
  OwningOpRef<func::FuncOp> copy = kernel.clone();
  SmallVector<SharedArray> shared = passSharedMemory(*copy);
  passTensorMaps(*copy);
  forbidUnrolling(*copy);
  auto addPatterns = [&](LLVMTypeConverter &types, RewritePatternSet &patterns) {
    addCudaInstructions(types, patterns, workgroupSize(kernel).value_or(1));
    addWarpgroupInstructions(types, patterns, workgroupSize(kernel).value_or(1));
  };

  LoweredKernel lowered = lowerToLlvm(std::move(copy), context, addPatterns);
  if (lowered.module)
    addEntry(kernel, lowered, shared);
  return std::move(lowered.module);
}

} // namespace

FailureOr<Image> compileCudaImage(ModuleOp module, const Target &target, const Listings &listings) {
  SmallVector<func::FuncOp> kernels = kernelsOf(module);
  for (func::FuncOp kernel : kernels) {
    // The first map may need padding, which takes less than one more would.
    size_t maps = countTensorMaps(kernel);
    size_t most =
        kMostParameters - (maps == 0 ? 0 : maps + 1) * format::kTensorMapBytes / sizeof(uint64_t);
    if (kernel.getNumArguments() > most)
      return badInput(kernel.getLoc())
             << "this op has " << kernel.getNumArguments() - kTrailingArguments
             << " operands and sizes, and CUDA's limit on a kernel's parameters is "
             << most - kTrailingArguments;
  }

  LlvmBackEnd backEnd{lower, [&] { return makeMachine(target); }, kPasses,
                      llvm::CodeGenFileType::AssemblyFile};
  FailureOr<std::vector<std::string>> texts = compileWithLlvm(module, target, backEnd, listings);
  if (failed(texts))
    return failure();

  Image image;
  for (auto [kernel, text] : llvm::zip_equal(kernels, *texts)) {
    Image::Entry &entry = image.entries[kernel.getName()];
    entry = {image.bytes.size(), text.size() + 1};
    kernel.walk([&](tg::SharedMemoryOp array) { entry.sharedBytes += sizeBytesOf(array); });
    image.bytes += text + '\0';
  }
  return image;
}

} // namespace tegula
