// Reads a .npz archive, and inflates its members.
#include "runtime/io/npz.h"
#include "tests/fuzz/tensor_checks.h"

#include <numeric>

using namespace tegula::fuzz;
using namespace tegula::runtime;

/// A real checksum would refuse every mutated member, so the linker puts this in zlib's place. It
/// reads the same bytes, and gives the zero that the seeds have.
extern "C" unsigned long zeroChecksum(unsigned long, const uint8_t *data,
                                      size_t size) asm("__wrap_crc32_z");

unsigned long zeroChecksum(unsigned long, const uint8_t *data, size_t size) {
  [[maybe_unused]] volatile unsigned sum = std::accumulate(data, data + size, 0U);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (SharedFile file = fileOf(data, size); isZip(file->bytes()))
    checkParameters(readNpz(file));
  return 0;
}
