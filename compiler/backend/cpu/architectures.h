// What differs between the instruction sets that LLVM compiles kernels for.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/MC/TargetRegistry.h>

namespace tegula {

struct Architecture {
  llvm::StringLiteral triple;
  /// Code may use only what this CPU and the Target's features have, whichever it is tuned for.
  llvm::StringLiteral baselineCpu;
  /// Settings that LLVM takes as features, and that ask nothing of the CPU.
  llvm::StringLiteral settings;
  /// The features beyond the baseline that generated code gains from.
  llvm::ArrayRef<llvm::StringLiteral> usefulFeatures;

  /// As a variant names it.
  llvm::StringRef name() const { return triple.split('-').first; }
  const llvm::Target &backEnd() const;
};

llvm::ArrayRef<Architecture> allArchitectures();

/// `name` is that of one of them, or its triple.
const Architecture &architectureNamed(llvm::StringRef name);

} // namespace tegula
