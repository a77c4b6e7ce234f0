#include "compiler/backend/cpu/code_generator.h"

#include "format/kernel_abi.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

namespace tegula {
namespace {

/// Code may use only what this CPU and the Target's features have, whichever CPU it is tuned for.
constexpr llvm::StringLiteral kBaselineCpu = "x86-64";

/// Strength reduction is not here because it is part of every target's instruction selection.
constexpr llvm::StringLiteral kPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm,simple-loop-unswitch<nontrivial>),"
    "simplifycfg,gvn,vector-combine,instcombine<no-verify-fixpoint>,adce,loop(loop-deletion),"
    "simplifycfg),"
    "deadargelim";

const llvm::Target &findBackEnd(const llvm::Triple &triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  });

  std::string error;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, error);
  if (!backEnd)
    llvm::reportFatalInternalError(error.c_str());
  return *backEnd;
}

std::string featureString(const Target &target) {
  return target.features.empty() ? "" : "+" + llvm::join(target.features, ",+");
}

} // namespace

CodeGenerator::CodeGenerator(const Target &target) : target_(target) {
  llvm::Triple triple(target.triple);
  machine_.reset(findBackEnd(triple).createTargetMachine(
      triple, kBaselineCpu, featureString(target), llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Aggressive));
}

void CodeGenerator::describeTarget(llvm::Module &module) {
  module.setTargetTriple(machine_->getTargetTriple());
  module.setDataLayout(machine_->createDataLayout());

  std::string vectorBits = std::to_string(8 * target_.vectorBytes);
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("tune-cpu", target_.cpu);
    function.addFnAttr("prefer-vector-width", vectorBits);
    function.addFnAttr("min-legal-vector-width", vectorBits);
    function.addFnAttr("no-builtins");
    function.addFnAttr("warn-stack-size", std::to_string(format::kKernelStackBytes));
    function.addFnAttr(llvm::Attribute::NoUnwind);
  }
}

void CodeGenerator::optimize(llvm::Module &module) {
  describeTarget(module);

  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine_.get());
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(callGraphs);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, callGraphs, modules);

  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, kPipeline));
  passes.run(module, modules);
}

std::string CodeGenerator::emit(llvm::Module &module, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  {
    llvm::legacy::PassManager passes;
    if (machine_->addPassesToEmitFile(passes, stream, nullptr, type))
      llvm::reportFatalInternalError("LLVM cannot emit code for this target");
    passes.run(module);
  }
  return std::string(bytes);
}

} // namespace tegula
