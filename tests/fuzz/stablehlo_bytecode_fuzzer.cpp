// Reads and lowers MLIR bytecode, portable artifacts and serialized JAX exports.
//
// MLIR's own reader crashes on some damage to its container, which `tegula` reports as bad input
// from outside the process. Such crashes would drown ours. So the container is kept well formed,
// and mutations go to what Tegula decodes: the attributes and types of its dialects, the
// properties of ops, and the FlatBuffer around an export's bytecode.
#include "compiler/import/reader/read_bytecode.h"
#include "compiler/import/stablehlo/reader/jax_export.h"
#include "tests/fuzz/model_checks.h"

#include <bit>
#include <random>

using namespace tegula;
using namespace tegula::fuzz;
using llvm::StringRef;

namespace {

enum SectionNumber : uint8_t { kEntries = 2, kEntrySizes = 3, kProperties = 8 };
constexpr size_t kMostAddedBytes = 10;

/// The trailing zeros of the first byte count the bytes that follow.
uint64_t takeNumber(StringRef &bytes) {
  if (bytes.empty())
    return 0;
  size_t length = std::min(std::countr_zero<uint8_t>(bytes[0]), 7) + 1;
  uint64_t number = 0;
  llvm::copy(bytes.take_front(length), reinterpret_cast<char *>(&number));
  bytes = bytes.substr(length);
  return number >> length;
}

StringRef takeBytes(StringRef &bytes, size_t count) {
  return std::exchange(bytes, bytes.substr(count)).take_front(count);
}

/// For one below 2^56.
std::string encodeNumber(uint64_t number) {
  size_t length = std::max<size_t>(llvm::divideCeil(std::bit_width(number), 7), 1);
  uint64_t encoded = (2 * number + 1) << (length - 1);
  return {reinterpret_cast<const char *>(&encoded), length};
}

class BytecodeMutator {
public:
  /// No section may ask for alignment, as only those with resources do.
  BytecodeMutator(StringRef file, unsigned seed) : random_(seed) {
    header_ = takeBytes(file, file.find('\0', kBytecodeMagic.size()) + 1);
    while (!file.empty()) {
      uint8_t number = takeBytes(file, 1)[0];
      sections_[number] = takeBytes(file, takeNumber(file));
    }
  }

  std::string mutate() {
    if (sections_.contains(kProperties) && random_() % 3 == 0)
      mutateProperties();
    else
      mutateEntry();

    std::string file = header_.str();
    for (const auto &[number, content] : sections_)
      file += static_cast<char>(number) + encodeNumber(content.size()) + content;
    return file;
  }

private:
  /// Most bytes are small numbers: codes, counts and the indices of other entries.
  std::string mutatePart(StringRef part, uint64_t entryCount) {
    if (part.empty() || random_() % 3 == 0)
      return mutateBytes(part.str(), kMostAddedBytes);
    size_t position = random_() % part.size();
    uint64_t number = random_() % (random_() % 2 == 0 ? 8 : entryCount + 1);
    return part.str().replace(position, random_() % 8 == 0 ? 0 : 1, encodeNumber(number));
  }

  /// A count, then a size and the bytes of each.
  void mutateProperties() {
    StringRef sizes = sections_[kEntrySizes];
    uint64_t attributeCount = takeNumber(sizes);
    StringRef rest = sections_[kProperties];
    uint64_t count = takeNumber(rest);
    uint64_t chosen = random_() % (count + 1);

    std::string section = encodeNumber(count);
    for (uint64_t index = 0; index < count; ++index) {
      StringRef old = takeBytes(rest, takeNumber(rest));
      std::string part = index == chosen ? mutatePart(old, attributeCount) : old.str();
      section += encodeNumber(part.size()) + part;
    }
    sections_[kProperties] = section;
  }

  /// The sizes are two counts, then for each group its dialect, a count and a size for each entry.
  /// A size's low bit marks an entry that is not text. Dialect 0 is MLIR's own.
  void mutateEntry() {
    StringRef sizes = sections_[kEntrySizes];
    StringRef entries = sections_[kEntries];
    std::string newSizes;
    std::string newEntries;
    auto copyNumber = [&] {
      uint64_t number = takeNumber(sizes);
      newSizes += encodeNumber(number);
      return number;
    };

    uint64_t total = copyNumber();
    total += copyNumber();
    uint64_t untilChosen = random_() % (total + 1);
    while (!sizes.empty()) {
      bool isOurs = copyNumber() != 0;
      for (uint64_t count = copyNumber(); count > 0; --count) {
        uint64_t size = takeNumber(sizes);
        StringRef old = takeBytes(entries, size / 2);
        std::string entry = untilChosen-- == 0 && isOurs ? mutatePart(old, total) : old.str();
        newSizes += encodeNumber(2 * entry.size() + size % 2);
        newEntries += entry;
      }
    }
    sections_[kEntrySizes] = newSizes;
    sections_[kEntries] = newEntries;
  }

  StringRef header_;
  std::map<uint8_t, std::string> sections_;
  std::minstd_rand random_;
};

/// Offsets hold a FlatBuffer together, so its bytes are changed where they are.
std::string mutateExport(StringRef file, unsigned seed) {
  constexpr size_t kWindowBytes = 8;
  auto exported = stablehlo::JaxExport::parse(file);
  StringRef bytecode = exported ? exported->bytecode() : StringRef();
  if (!bytecode.starts_with(kBytecodeMagic))
    return file.str();

  size_t start = bytecode.data() - file.data();
  std::string around = file.str().erase(start, bytecode.size());
  size_t position = std::minstd_rand(seed)() % around.size();
  std::string window = mutateBytes(around.substr(position, kWindowBytes), 0);
  return around.replace(position, window.size(), window).insert(start, bytecode);
}

} // namespace

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  StringRef file(reinterpret_cast<const char *>(data), size);
  std::string mutant = file.starts_with(kBytecodeMagic) ? BytecodeMutator(file, seed).mutate()
                                                        : mutateExport(file, seed);
  return replaceInput(mutant, data, size, capacity);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  checkModel(data, size);
  return 0;
}
