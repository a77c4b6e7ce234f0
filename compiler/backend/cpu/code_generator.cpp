#include "compiler/backend/cpu/code_generator.h"

#include "compiler/backend/cpu/architectures.h"
#include "format/kernel_abi.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Passes/PassBuilder.h>

namespace tegula {
namespace {

/// Strength reduction is not here because it is part of every target's instruction selection.
constexpr llvm::StringLiteral kPipeline =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm<no-allowspeculation>,loop-rotate,licm,simple-loop-unswitch<nontrivial>),"
    "simplifycfg,gvn,vector-combine,instcombine<no-verify-fixpoint>,adce,loop(loop-deletion),"
    "simplifycfg),"
    "deadargelim";

std::string featureString(const Architecture &architecture, const Target &target) {
  std::string text = architecture.settings.str();
  for (const std::string &feature : target.features)
    text += ",+" + feature;
  return text;
}

} // namespace

CodeGenerator::CodeGenerator(const Target &target) : target_(target) {
  const Architecture &architecture = architectureNamed(target.triple);
  machine_.reset(architecture.backEnd().createTargetMachine(
      llvm::Triple(target.triple), architecture.baselineCpu, featureString(architecture, target),
      llvm::TargetOptions(), llvm::Reloc::PIC_, llvm::CodeModel::Small,
      llvm::CodeGenOptLevel::Aggressive));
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
