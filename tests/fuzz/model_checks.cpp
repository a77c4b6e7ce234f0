#include "tests/fuzz/model_checks.h"

#include "compiler/import/import.h"
#include "compiler/ir/dialect/dialect.h"
#include "compiler/ir/verify/forms.h"

#include <mlir/IR/Diagnostics.h>
#include <mlir/IR/Verifier.h>

#include <sys/mman.h>
#include <unistd.h>

using namespace mlir;

/// MLIR's library is not instrumented, so it must not meet memory that its headers poison here.
extern "C" const char *addressSanitizerOptions() asm("__asan_default_options");

const char *addressSanitizerOptions() {
  return "allow_user_poisoning=0:detect_leaks=0";
}

namespace tegula::fuzz {
namespace {

/// Making a context takes longer than most inputs do, but one keeps every attribute it has seen.
MLIRContext &sharedContext() {
  constexpr int kInputsForEachContext = 200;
  static std::unique_ptr<MLIRContext> context;
  static int inputCount = 0;
  if (inputCount++ % kInputsForEachContext == 0) {
    context = std::make_unique<MLIRContext>(MLIRContext::Threading::DISABLED);
    context->printOpOnDiagnostic(false);
    loadDialects(*context);
  }
  return *context;
}

std::string pathHolding(const uint8_t *data, size_t size) {
  static int file = memfd_create("model", MFD_CLOEXEC);
  require(ftruncate(file, 0) == 0 && std::cmp_equal(pwrite(file, data, size, 0), size),
          "the input can be put in a file");
  return "/proc/self/fd/" + std::to_string(file);
}

} // namespace

void checkModel(const uint8_t *data, size_t size) {
  MLIRContext &context = sharedContext();
  std::string errors;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
      errors += diagnostic.str() + "\n";
  });

  OwningOpRef<ModuleOp> module = readModel(pathHolding(data, size), context);
  if (!module || failed(importModel(*module))) {
    require(!errors.empty(), "a refusal has a message");
    return;
  }
  bool isValid = succeeded(verify(*module)) && succeeded(verifyGraphForm(*module));
  require(isValid, "what is imported is valid: " + errors);
}

std::string mutateBytes(std::string bytes, size_t mostAdded) {
  size_t size = bytes.size();
  bytes.resize(size + mostAdded);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(bytes.data()), size, bytes.size()));
  return bytes;
}

size_t replaceInput(std::string_view mutant, uint8_t *data, size_t size, size_t capacity) {
  if (mutant.size() > capacity)
    return size;
  llvm::copy(mutant, data);
  return mutant.size();
}

} // namespace tegula::fuzz
