// Loads a module file as it is, and again with its length and checksums made right, since those
// would refuse every mutation before the metadata is looked at.
#include "format/preamble.h"
#include "runtime/module/vmvx_code.h"
#include "tests/fuzz/module_checks.h"
#include "tests/fuzz/tensor_checks.h"

#include <cstring>

using namespace tegula;
using namespace tegula::fuzz;

namespace {

/// Mutated code is verified and then fails its checksum, so it is also tried apart from its module.
void checkVmvxKernel(runtime::Bytes file, uint64_t offset) {
  if (runtime::verifyVmvxKernel(file, offset).ok())
    require(!runtime::disassembleVmvxKernel(file, offset).empty(), "a kernel has instructions");
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  runtime::SharedFile file = fileOf(data, size);
  checkModule(file->bytes());

  format::Preamble preamble;
  if (size < sizeof(preamble))
    return 0;
  std::memcpy(&preamble, data, sizeof(preamble));
  checkVmvxKernel(file->bytes(), preamble.dataOffset);

  runtime::Bytes rest = file->bytes().subspan(sizeof(preamble));
  preamble.fileBytes = size;
  preamble.metadataChecksum =
      format::checksumOf(rest.first(std::min(preamble.metadataBytes, rest.size())));
  preamble.checksum = checksumOf(preamble);

  std::vector<uint8_t> sealed(data, data + size);
  std::memcpy(sealed.data(), &preamble, sizeof(preamble));
  checkModule(fileOf(sealed.data(), size)->bytes());
  return 0;
}
