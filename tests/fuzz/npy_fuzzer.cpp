// Reads the arrays of a .npy file, and checks that the header written for each reads back.
#include "tests/fuzz/tensor_checks.h"

using namespace tegula::fuzz;
using namespace tegula::runtime;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  SharedFile file = fileOf(data, size);
  Bytes rest = file->bytes();
  while (true) {
    Result<StoredArray> array = readNpy(rest, ElementType::I4);
    if (!array.ok())
      return 0;
    TensorType type = array->type;
    checkElements(Tensor::fromStored(*array, file)->view());

    std::string header = npyHeader(type.element, type.shape);
    Bytes written = bytesOf(header);
    Result<StoredArray> again = readNpyHeader(written, type.element);
    require(again.ok() && written.empty() && type.admits(again->type.element, again->type.shape),
            "a written header reads back");
  }
}
