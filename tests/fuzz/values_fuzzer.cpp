// Reads a value that is written out, such as 2x2xf32=1,2,3,4, and checks that its text reads back.
#include "runtime/io/tensor_text.h"
#include "tests/fuzz/tensor_checks.h"

using namespace tegula::fuzz;
using namespace tegula::runtime;

namespace {

/// As Tegula would print it. Empty if the value is refused, or too large to print quickly.
std::string reprint(std::string_view text) {
  constexpr uint64_t kLargestBytes = 256;
  size_t equals = std::min(text.find('='), text.size());
  Result<TensorType> type = parseTensorType(text.substr(0, equals));
  if (!type.ok())
    return "";
  if (auto sizeBytes = sizeBytesOf(type->element, type->shape);
      sizeBytes.ok() && *sizeBytes > kLargestBytes)
    return "";

  Result<Memory> elements = parseElements(*type, text.substr(std::min(equals + 1, text.size())));
  if (!elements.ok())
    return "";
  TensorView view{type->element, type->shape, elements->data()};
  checkElements(view);
  return formatTensor(view);
}

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::string printed = reprint({reinterpret_cast<const char *>(data), size});
  require(reprint(printed) == printed, "a printed value reads back: " + printed);
  return 0;
}
