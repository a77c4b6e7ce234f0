#include "compiler/backend/cuda/image.h"

#include "compiler/backend/cuda/instructions.h"
#include "compiler/backend/llvm/compile.h"
#include "compiler/backend/llvm/lowering.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/kernels.h"
#include "format/gpu_abi.h"

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";
constexpr unsigned kGlobalAddressSpace = 1;
constexpr unsigned kSharedAddressSpace = 3;
constexpr unsigned kVectorAlignmentBytes = 16;
constexpr unsigned kDynamicAlignmentBytes = 1024;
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
  return std::unique_ptr<llvm::TargetMachine>(found->createTargetMachine(
      llvm::Triple(kTriple), target.cpu, target.cpu == "sm_80" ? "+ptx70" : "+ptx78",
      llvm::TargetOptions(), std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

uint64_t sizeBytesOf(tg::SharedMemoryOp array) {
  Type element = array.getType().getElementType();
  uint64_t elementBytes = element.isIndex() ? 8 : element.getIntOrFloatBitWidth() / 8;
  return llvm::alignTo(array.getCount() * elementBytes, kVectorAlignmentBytes);
}

/// Makes each array of shared memory a further argument, and gives their sizes.
SmallVector<uint64_t> passSharedMemory(func::FuncOp kernel) {
  SmallVector<uint64_t> sizes;
  kernel.walk([&](tg::SharedMemoryOp array) {
    sizes.push_back(sizeBytesOf(array));
    array.replaceAllUsesWith(kernel.front().addArgument(array.getType(), array.getLoc()));
    array.erase();
  });
  kernel.setType(FunctionType::get(kernel.getContext(), kernel.front().getArgumentTypes(), {}));
  return sizes;
}

/// Without a size, it is the dynamic shared memory, whose size the launch gives.
llvm::Value *declareShared(llvm::IRBuilder<> &builder, llvm::Module &module,
                           std::optional<uint64_t> sizeBytes) {
  auto *type = llvm::ArrayType::get(builder.getInt8Ty(), sizeBytes.value_or(0));
  auto *array = new llvm::GlobalVariable(module, type, /*isConstant=*/false,
                                         sizeBytes ? llvm::GlobalValue::InternalLinkage
                                                   : llvm::GlobalValue::ExternalLinkage,
                                         sizeBytes ? llvm::UndefValue::get(type) : nullptr,
                                         "shared_" + std::to_string(module.global_size()), nullptr,
                                         llvm::GlobalValue::NotThreadLocal, kSharedAddressSpace);
  array->setAlignment(llvm::Align(sizeBytes ? kVectorAlignmentBytes : kDynamicAlignmentBytes));
  return builder.CreateAddrSpaceCast(array, builder.getPtrTy());
}

/// Arrays that are too large together lie one after another in the dynamic shared memory.
SmallVector<llvm::Value *> placeShared(llvm::IRBuilder<> &builder, llvm::Module &module,
                                       ArrayRef<uint64_t> sizes) {
  if (llvm::sum_of(sizes) <= format::kCudaStaticSharedBytes)
    return llvm::map_to_vector(
        sizes, [&](uint64_t sizeBytes) { return declareShared(builder, module, sizeBytes); });

  llvm::Value *all = declareShared(builder, module, std::nullopt);
  uint64_t offsetBytes = 0;
  return llvm::map_to_vector(sizes, [&](uint64_t sizeBytes) {
    uint64_t start = std::exchange(offsetBytes, offsetBytes + sizeBytes);
    return builder.CreateConstGEP1_64(builder.getInt8Ty(), all, start);
  });
}

/// Buffers are `noalias`, which lets those that are only read go through the read-only cache.
/// Scratch and shared memory must not be: other threads change them at a barrier.
void addEntry(func::FuncOp kernel, const LoweredKernel &lowered, ArrayRef<uint64_t> sharedSizes) {
  llvm::IRBuilder<> builder(lowered.module->getContext());
  unsigned argumentCount = kernel.getNumArguments() - kTrailingArguments;
  // LLVM would lose a buffer's alignment in a cast to this address space.
  llvm::Type *global = builder.getPtrTy(kGlobalAddressSpace);
  SmallVector<llvm::Type *> types;
  for (llvm::Argument *parameter : ArrayRef(lowered.parameters).take_front(argumentCount))
    types.push_back(parameter->getType()->isPointerTy() ? global : builder.getInt64Ty());
  types.push_back(global);

  auto *entry =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), types, false),
                             llvm::GlobalValue::ExternalLinkage, kernel.getName(), *lowered.module);
  entry->setCallingConv(llvm::CallingConv::PTX_Kernel);
  entry->addFnAttr("nvvm.reqntid", std::to_string(workgroupSize(kernel).value_or(1)));
  // Otherwise the driver spills a few sums to fit one more workgroup on a core.
  if (kernelKind(kernel) == KernelKind::Contraction || kernelKind(kernel) == KernelKind::Attention)
    entry->addFnAttr("nvvm.minctasm", "1");
  entry->addFnAttr("no-jump-tables", "true");
  entry->addFnAttr("no-builtins");
  for (llvm::Function *function : {entry, lowered.body})
    function->addFnAttr(llvm::Attribute::Convergent);
  lowered.body->addFnAttr(llvm::Attribute::AlwaysInline);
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
  llvm::append_range(operands, placeShared(builder, *lowered.module, sharedSizes));

  lowered.call(builder, operands);
  builder.CreateRetVoid();
}

std::unique_ptr<llvm::Module> lower(func::FuncOp kernel, llvm::LLVMContext &context) {
  OwningOpRef<func::FuncOp> copy = kernel.clone();
  SmallVector<uint64_t> sharedSizes = passSharedMemory(*copy);
  auto addPatterns = [&](LLVMTypeConverter &types, RewritePatternSet &patterns) {
    addCudaInstructions(types, patterns, workgroupSize(kernel).value_or(1));
  };

  LoweredKernel lowered = lowerToLlvm(std::move(copy), context, addPatterns);
  if (lowered.module)
    addEntry(kernel, lowered, sharedSizes);
  return std::move(lowered.module);
}

} // namespace

FailureOr<Image> compileCudaImage(ModuleOp module, const Target &target, const Listings &listings) {
  SmallVector<func::FuncOp> kernels = kernelsOf(module);
  for (func::FuncOp kernel : kernels)
    if (kernel.getNumArguments() > kMostParameters)
      return badInput(kernel.getLoc())
             << "this op has " << kernel.getNumArguments() - kTrailingArguments
             << " operands and sizes, and CUDA's limit on a kernel's parameters is "
             << kMostParameters - kTrailingArguments;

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
