#include "format/vmvx.h"

#include <bit>
#include <cstring>

namespace tegula::format::vmvx {
namespace {

constexpr bool isInOrder() {
  for (size_t index = 0; index < kOpcodes.size(); ++index)
    if (static_cast<size_t>(kOpcodes[index].opcode) != index)
      return false;
  return true;
}
static_assert(isInOrder());

} // namespace

std::optional<Instruction> decode(std::span<const uint32_t> code, size_t position) {
  if (position >= code.size())
    return std::nullopt;
  auto head = std::bit_cast<Head>(code[position]);
  if (static_cast<size_t>(head.opcode) >= kOpcodes.size() ||
      static_cast<size_t>(head.type) >= kTypeNames.size() || head.lanes == 0)
    return std::nullopt;

  const OpcodeInfo &info = infoOf(head.opcode);
  size_t next = position + 1 + info.operands.size();
  if (!info.takes(head.type) || next > code.size())
    return std::nullopt;
  return Instruction{head, code.subspan(position + 1, info.operands.size()), position, next};
}

std::optional<Kernel> kernelAt(std::span<const std::byte> image, uint64_t offsetBytes) {
  KernelHeader header{};
  if (offsetBytes % sizeof(uint32_t) != 0 || offsetBytes > image.size() ||
      image.size() - offsetBytes < sizeof(header))
    return std::nullopt;
  std::memcpy(&header, &image[offsetBytes], sizeof(header));

  std::span rest = image.subspan(offsetBytes + sizeof(header));
  std::span words(reinterpret_cast<const uint32_t *>(rest.data()), rest.size() / sizeof(uint32_t));
  if (uint64_t{header.constantWords} + header.codeWords > words.size())
    return std::nullopt;
  return Kernel{header, words.first(header.constantWords),
                words.subspan(header.constantWords, header.codeWords)};
}

} // namespace tegula::format::vmvx
