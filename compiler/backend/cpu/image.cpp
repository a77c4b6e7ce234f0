#include "compiler/backend/cpu/image.h"

#include "compiler/backend/cpu/code_generator.h"
#include "compiler/backend/cpu/linker.h"
#include "compiler/backend/cpu/lower_to_llvm.h"
#include "compiler/ir/diagnostics.h"
#include "compiler/ir/kernel_ops.h"
#include "compiler/ir/kernels.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <mlir/IR/Threading.h>

using namespace mlir;

namespace tegula {
namespace {

/// What each kernel became, in the module's order. Each thread writes elements of its own.
struct Products {
  explicit Products(size_t kernels) : objects(kernels), llvmIr(kernels), assembly(kernels) {}

  std::vector<std::string> objects;
  std::vector<std::string> llvmIr;
  std::vector<std::string> assembly;
};

/// LLVM reports a stack past the limit as a warning, so warnings count too.
void collectComplaint(const llvm::DiagnosticInfo *diagnostic, void *complaints) {
  if (diagnostic->getSeverity() != llvm::DS_Error && diagnostic->getSeverity() != llvm::DS_Warning)
    return;
  llvm::raw_string_ostream stream(*static_cast<std::string *>(complaints));
  llvm::DiagnosticPrinterRawOStream printer(stream << '\n');
  diagnostic->print(printer);
}

LogicalResult compileKernel(func::FuncOp kernel, size_t number, const Target &target,
                            const CpuListings &listings, Products &products) {
  std::string complaints;
  llvm::LLVMContext context;
  context.setDiagnosticHandlerCallBack(collectComplaint, &complaints, /*RespectFilters=*/true);
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module = lowerToLlvm(kernel, context);
  if (!module)
    return failure();

  CodeGenerator generator(target);
  generator.optimize(*module);
  if (listings.llvmIr)
    llvm::raw_string_ostream(products.llvmIr[number]) << *module;
  if (listings.assembly)
    products.assembly[number] =
        generator.emit(*llvm::CloneModule(*module), llvm::CodeGenFileType::AssemblyFile);

  products.objects[number] = generator.emit(*module, llvm::CodeGenFileType::ObjectFile);
  if (!complaints.empty())
    return kernel.emitError() << "LLVM cannot compile " << kernel.getName() << ":" << complaints;
  return success();
}

/// A kernel form that a user gives may have been written for another target.
LogicalResult checkInstructions(ModuleOp module, const Target &target) {
  WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
    auto intrinsic = dyn_cast<tg::IntrinsicOp>(op);
    if (isa<tg::TileMatmulOp>(op) || (intrinsic && !target.has(intrinsic.getFeature())))
      return badInput(op->getLoc())
             << "target " << target.name << " has no instruction for '" << op->getName()
             << "', which needs " << (intrinsic ? intrinsic.getFeature() : "vmvx");
    return success();
  });
  return failure(walk.wasInterrupted());
}

void printListing(ArrayRef<std::string> texts, llvm::raw_ostream *stream) {
  if (stream)
    llvm::interleave(texts, *stream, "\n");
}

} // namespace

FailureOr<CpuImage> compileCpuImage(ModuleOp module, const Target &target,
                                    const CpuListings &listings) {
  if (failed(checkInstructions(module, target)))
    return failure();

  MLIRContext &context = *module.getContext();
  prepareForLlvm(context);
  SmallVector<func::FuncOp> kernels = kernelsOf(module);
  Products products(kernels.size());

  // The stages run on one thread, and are faster without the context's locks.
  bool wasMultithreaded = context.isMultithreadingEnabled();
  context.enableMultithreading(kernels.size() > 1);
  LogicalResult compiled =
      failableParallelForEachN(&context, 0, kernels.size(), [&](size_t number) {
        return compileKernel(kernels[number], number, target, listings, products);
      });
  context.enableMultithreading(wasMultithreaded);
  if (failed(compiled))
    return failure();

  printListing(products.llvmIr, listings.llvmIr);
  printListing(products.assembly, listings.assembly);
  return linkImage(products.objects, target, module.getLoc());
}

} // namespace tegula
