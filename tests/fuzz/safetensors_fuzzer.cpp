// Reads a safetensors file, or the index of a sharded model.
#include "runtime/io/safetensors.h"
#include "tests/fuzz/tensor_checks.h"

#include <cstring>

using namespace tegula::fuzz;
using namespace tegula::runtime;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SharedFile file = fileOf(data, size);
  if (isShardIndex(file->bytes()))
    static_cast<void>(readShardIndex(file->bytes()));
  if (!isSafetensors(file->bytes()))
    return 0;
  checkParameters(readSafetensors(file));

  // Most mutations change the header's length, so it is also tried as ending at the last brace.
  uint64_t headerBytes = textOf(file->bytes()).substr(sizeof(headerBytes)).rfind('}') + 1;
  std::vector<uint8_t> mended(data, data + size);
  std::memcpy(mended.data(), &headerBytes, sizeof(headerBytes));
  checkParameters(readSafetensors(fileOf(mended.data(), size)));
  return 0;
}
