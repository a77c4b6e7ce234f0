#include "compiler/backend/llvm/compile.h"

#include "compiler/backend/llvm/lowering.h"
#include "compiler/ir/dialect/kernels.h"
#include "compiler/ir/dialect/routines.h"

#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LLVMContext.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <mlir/IR/Threading.h>

using namespace mlir;

namespace tegula {
namespace {

/// What each kernel became, in the module's order. Each thread writes elements of its own.
struct Products {
  explicit Products(size_t kernels) : code(kernels), llvmIr(kernels), assembly(kernels) {}

  std::vector<std::string> code;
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

void optimize(llvm::Module &module, llvm::TargetMachine &machine, StringRef pipeline) {
  module.setTargetTriple(machine.getTargetTriple());
  module.setDataLayout(machine.createDataLayout());

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraphs);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraphs, modules);

  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
}

/// `module` is of no use afterwards.
std::string emit(llvm::Module &module, llvm::TargetMachine &machine, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  {
    llvm::legacy::PassManager passes;
    if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
      llvm::reportFatalInternalError("LLVM cannot emit code for this target");
    passes.run(module);
  }
  return std::string(bytes);
}

LogicalResult compileKernel(func::FuncOp kernel, size_t number, const LlvmBackEnd &backEnd,
                            const Listings &listings, Products &products) {
  std::string complaints;
  llvm::LLVMContext context;
  context.setDiagnosticHandlerCallBack(collectComplaint, &complaints, /*RespectFilters=*/true);
  context.setDiscardValueNames(true);
  std::unique_ptr<llvm::Module> module = backEnd.lower(kernel, context);
  if (!module)
    return failure();

  std::unique_ptr<llvm::TargetMachine> machine = backEnd.makeMachine();
  optimize(*module, *machine, backEnd.passes);
  if (backEnd.finish)
    backEnd.finish(*module);
  if (listings.llvmIr)
    llvm::raw_string_ostream(products.llvmIr[number]) << *module;
  if (listings.assembly)
    products.assembly[number] =
        emit(*llvm::CloneModule(*module), *machine, llvm::CodeGenFileType::AssemblyFile);

  products.code[number] = emit(*module, *machine, backEnd.product);
  if (!complaints.empty())
    return kernel.emitError() << "LLVM cannot compile " << kernel.getName() << ":" << complaints;
  return success();
}

void printListing(ArrayRef<std::string> texts, llvm::raw_ostream *stream) {
  if (stream)
    llvm::interleave(texts, *stream, "\n");
}

} // namespace

FailureOr<std::vector<std::string>> compileWithLlvm(ModuleOp module, const LlvmBackEnd &backEnd,
                                                    const Listings &listings) {
  MLIRContext &context = *module.getContext();
  prepareForLlvm(context);
  SmallVector<func::FuncOp> kernels = kernelsOf(module);
  llvm::append_range(kernels, routinesOf(module));
  Products products(kernels.size());

  // The stages run on one thread, and are faster without the context's locks.
  bool wasMultithreaded = context.isMultithreadingEnabled();
  context.enableMultithreading(kernels.size() > 1);
  LogicalResult compiled =
      failableParallelForEachN(&context, 0, kernels.size(), [&](size_t number) {
        return compileKernel(kernels[number], number, backEnd, listings, products);
      });
  context.enableMultithreading(wasMultithreaded);
  if (failed(compiled))
    return failure();

  printListing(products.llvmIr, listings.llvmIr);
  printListing(products.assembly, listings.assembly);
  return std::move(products.code);
}

} // namespace tegula
