// What libFuzzer asks of a target, and how a target reports a finding.
//
// libFuzzer calls a target with inputs that it mutates, and keeps those that reach new code. A
// parser may refuse any input. It may not crash, hang, trip a sanitizer, or accept an input and
// then break a promise that the target checks with `require`.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" {
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
/// A target may define this, to replace the mutations of bytes. It returns the new size.
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
/// libFuzzer's own mutations.
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);
}
// NOLINTEND(readability-identifier-naming)

namespace tegula::fuzz {

inline void require(bool condition, std::string_view promise) {
  if (condition)
    return;
  std::fprintf(stderr, "broken promise: %.*s\n", static_cast<int>(promise.size()), promise.data());
  std::abort();
}

} // namespace tegula::fuzz
