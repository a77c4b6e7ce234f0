// Reads a GGUF file, and expands its tensors.
#include "runtime/io/gguf.h"
#include "tests/fuzz/tensor_checks.h"

using namespace tegula::fuzz;
using namespace tegula::runtime;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (SharedFile file = fileOf(data, size); isGguf(file->bytes()))
    checkParameters(readGguf(file));
  return 0;
}
