// From LLVM IR to an object file.
//
// A kernel arrives vectorized, tiled and unrolled as its emitter wanted it, and LLVM's loop
// transformations would only undo those choices. So the pipeline here is a short one that cleans
// up: it shares and hoists values, and moves invariant branches out of loops.
#pragma once

#include "compiler/ir/target.h"

#include <llvm/IR/Module.h>
#include <llvm/Target/TargetMachine.h>

#include <memory>
#include <string>

namespace tegula {

/// One thread uses a code generator at a time.
class CodeGenerator {
public:
  explicit CodeGenerator(const Target &target);

  /// Gives `module` the target's attributes, and optimizes it.
  void optimize(llvm::Module &module);

  /// An object file or assembly text. `module` is of no use afterwards.
  std::string emit(llvm::Module &module, llvm::CodeGenFileType type);

private:
  void describeTarget(llvm::Module &module);

  const Target &target_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

} // namespace tegula
