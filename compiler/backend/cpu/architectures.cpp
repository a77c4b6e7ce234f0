#include "compiler/backend/cpu/architectures.h"

#include <llvm/Support/TargetSelect.h>

#include <array>
#include <mutex>

namespace tegula {
namespace {

constexpr auto kX86Features = std::to_array<llvm::StringLiteral>(
    {"sse3",     "ssse3",    "sse4.1",   "sse4.2",   "popcnt",     "avx",        "avx2",
     "fma",      "f16c",     "bmi",      "bmi2",     "lzcnt",      "avxvnni",    "avx512f",
     "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16", "avx512vbmi"});

constexpr auto kArmFeatures =
    std::to_array<llvm::StringLiteral>({"dotprod", "fullfp16", "fp16fml", "i8mm", "bf16"});

constexpr auto kArchitectures = std::to_array<Architecture>({
    // LLVM would split vpdpwssd in two for its latency, which a tile of many sums hides.
    {"x86_64-unknown-linux-gnu", "x86-64", "+fast-dpwssd", kX86Features},
    // Android keeps its shadow call stack in x18.
    {"aarch64-unknown-linux-gnu", "generic", "+neon,+reserve-x18", kArmFeatures},
});

} // namespace

const llvm::Target &Architecture::backEnd() const {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });

  std::string error;
  const llvm::Target *found = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  if (!found)
    llvm::reportFatalInternalError(error.c_str());
  return *found;
}

llvm::ArrayRef<Architecture> allArchitectures() {
  return kArchitectures;
}

const Architecture &architectureNamed(llvm::StringRef name) {
  for (const Architecture &architecture : kArchitectures)
    if (name == architecture.name() || name == architecture.triple)
      return architecture;
  llvm::reportFatalInternalError("there is no back end for " + name);
}

} // namespace tegula
