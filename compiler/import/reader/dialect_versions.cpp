#include "compiler/import/reader/dialect_versions.h"

#include "compiler/import/reader/model_file.h"
#include "compiler/import/reader/read_bytecode.h"

#include <llvm/ADT/bit.h>
#include <llvm/Support/Endian.h>

#include <array>

using namespace mlir;

namespace tegula {
namespace {

enum Section : uint8_t { kStrings = 0, kDialects = 1, kIsAligned = 0x80 };

/// A section of versions, of one byte, that holds the number 1.
constexpr StringLiteral kVersionOne = "\x07\x03\x03";

/// The trailing zeros of a number's first byte count the bytes that follow it. Past the end is 0.
uint64_t takeNumber(StringRef &bytes) {
  size_t length = bytes.empty() ? 0 : llvm::countr_zero(static_cast<uint8_t>(bytes.front())) + 1;
  std::array<char, 9> copy{};
  llvm::copy(bytes.take_front(length), copy.begin());
  bytes = bytes.substr(length);
  if (length == copy.size())
    return llvm::support::endian::read64le(&copy[1]);
  return llvm::support::endian::read64le(copy.data()) >> length;
}

/// Its kind and its content.
std::pair<uint8_t, StringRef> takeSection(StringRef &bytes) {
  auto kind = static_cast<uint8_t>(bytes.empty() ? 0 : bytes.front());
  bytes = bytes.substr(1);
  uint64_t length = takeNumber(bytes);
  if ((kind & kIsAligned) != 0) {
    uint64_t alignment = std::max<uint64_t>(takeNumber(bytes), 1);
    bytes = bytes.substr(-reinterpret_cast<uintptr_t>(bytes.data()) % alignment);
  }
  StringRef content = bytes.take_front(length);
  bytes = bytes.substr(length);
  return {kind & ~kIsAligned, content};
}

StringRef findSection(StringRef bytecode, Section wanted) {
  // The magic, a version and the name of the producer come first.
  StringRef rest = bytecode.substr(kBytecodeMagic.size() + 1).split('\0').second;
  while (!rest.empty())
    if (auto [kind, content] = takeSection(rest); kind == wanted)
      return content;
  return {};
}

/// The lengths of the strings come first. The names of dialects lead the strings.
StringRef dialectName(StringRef strings, uint64_t number) {
  for (uint64_t count = takeNumber(strings); count > 0 && !strings.empty(); --count)
    takeNumber(strings);
  for (; number > 0 && !strings.empty(); --number)
    strings = strings.split('\0').second;
  return strings.split('\0').first;
}

} // namespace

void hideDialectVersions(StringRef bytecode) {
  constexpr uint64_t kMostDialects = 32;
  StringRef rest = findSection(bytecode, kDialects);
  for (uint64_t count = std::min(takeNumber(rest), kMostDialects); count > 0; --count) {
    // Twice the number of its name, plus 1 if a version follows.
    StringRef entry = rest.take_front(1 + kVersionOne.size());
    uint64_t header = takeNumber(rest);
    if (header % 2 == 0)
      continue;
    takeSection(rest);

    StringRef name = dialectName(findSection(bytecode, kStrings), header / 2);
    if (entry.end() != rest.begin() || !entry.ends_with(kVersionOne) ||
        (name != "builtin" && name != "func"))
      continue;
    // The header without a version, spelled in as many bytes as the whole entry.
    std::array<char, 4> longer{};
    llvm::support::endian::write32le(longer.data(), ((header - 1) << 1 | 1) << 3);
    patchMappedFile(entry, {longer.data(), longer.size()});
  }
}

} // namespace tegula
