// What every back end makes of the kernel form: one run of bytes, and where each kernel is in it.
#pragma once

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/raw_ostream.h>

#include <cstdint>
#include <set>
#include <string>

namespace tegula {

/// After a launch's arguments, a kernel takes the first tile, the end tile and the scratch.
constexpr unsigned kTrailingArguments = 3;

struct Image {
  struct Entry {
    uint64_t offset = 0;
    /// For a GPU, whose driver is given each kernel by itself.
    uint64_t codeBytes = 0;
    uint32_t sharedBytes = 0;
  };

  std::string bytes;
  /// By the kernel's name.
  llvm::StringMap<Entry> entries;
  /// What the code turned out to need, besides the target's own features.
  std::set<std::string> features;
};

/// For debugging: where to print each kernel's optimized LLVM IR and its assembly, if anywhere.
struct Listings {
  llvm::raw_ostream *llvmIr = nullptr;
  llvm::raw_ostream *assembly = nullptr;
};

} // namespace tegula
