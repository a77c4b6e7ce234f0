// Loads a module file as it is, and again with its length and checksums made right, since those
// would refuse every mutation before the metadata is looked at.
#include "format/preamble.h"
#include "tests/fuzz/module_checks.h"
#include "tests/fuzz/tensor_checks.h"

#include <cstring>

using namespace tegula;
using namespace tegula::fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  checkModule(fileOf(data, size)->bytes());

  format::Preamble preamble;
  if (size < sizeof(preamble))
    return 0;
  std::memcpy(&preamble, data, sizeof(preamble));
  std::span rest = std::as_bytes(std::span(data, size)).subspan(sizeof(preamble));
  preamble.fileBytes = size;
  preamble.metadataChecksum =
      format::checksumOf(rest.first(std::min(preamble.metadataBytes, rest.size())));
  preamble.checksum = checksumOf(preamble);

  std::vector<uint8_t> sealed(data, data + size);
  std::memcpy(sealed.data(), &preamble, sizeof(preamble));
  checkModule(fileOf(sealed.data(), size)->bytes());
  return 0;
}
