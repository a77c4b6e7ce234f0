#include "tests/fuzz/tensor_checks.h"

#include "format/kernel_abi.h"

#include <sanitizer/asan_interface.h>

namespace tegula::fuzz {

using namespace runtime;

SharedFile fileOf(const uint8_t *data, size_t size) {
  Memory copy = std::move(*Memory::copyOf(std::as_bytes(std::span(data, size))));
  ASAN_POISON_MEMORY_REGION(copy.data() + size, -size % format::kBufferAlignment);
  return std::make_shared<const InputFile>(InputFile::holding(std::move(copy)));
}

void checkElements(const TensorView &tensor) {
  const format::ElementInfo &info = infoOf(tensor.element);
  require(tensor.bytes().empty() || isAligned(tensor.data, info.alignmentBytes()),
          "elements are aligned");

  unsigned usedBits = 0;
  for (std::byte byte : tensor.bytes())
    usedBits |= static_cast<unsigned>(byte);
  require(std::cmp_less_equal(std::bit_width(usedBits), info.bits), "spare bits are clear");
}

void checkParameters(Result<StoredParameters> parameters) {
  constexpr uint64_t kLargestBytes = uint64_t{1} << 20;
  if (!parameters.ok())
    return;

  for (const StoredParameter &parameter : *parameters) {
    for (ElementType wanted : {ElementType::F32, ElementType::F16, ElementType::I4}) {
      Result<TensorType> type = parameter.typeAs(wanted);
      if (!type.ok())
        continue;
      Result<uint64_t> sizeBytes = sizeBytesOf(type->element, type->shape);
      require(sizeBytes.ok(), "a parameter's type can exist");
      if (*sizeBytes > kLargestBytes)
        continue;

      if (Result<Tensor> tensor = parameter.load(*type); tensor.ok()) {
        TensorView view = tensor->view();
        require(type->admits(view.element, view.shape), "a parameter has the type that it names");
        checkElements(view);
      }
    }
  }
}

} // namespace tegula::fuzz
