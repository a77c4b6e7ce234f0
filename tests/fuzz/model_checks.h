// What the targets for models share.
#pragma once

#include "tests/fuzz/fuzzing.h"

#include <string>

namespace tegula::fuzz {

/// Reads a model and lowers it. It must be refused with a message, or give a valid graph form.
void checkModel(const uint8_t *data, size_t size);

/// `bytes` after one of libFuzzer's own mutations, which may add up to `mostAdded`.
std::string mutateBytes(std::string bytes, size_t mostAdded);

/// For a mutator to return: puts `mutant` in the place of the input, unless it is too long.
size_t replaceInput(std::string_view mutant, uint8_t *data, size_t size, size_t capacity);

} // namespace tegula::fuzz
