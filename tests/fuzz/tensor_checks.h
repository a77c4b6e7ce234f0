// What the targets for files of tensors share.
#pragma once

#include "runtime/io/parameter_files.h"
#include "tests/fuzz/fuzzing.h"

namespace tegula::fuzz {

/// An aligned copy, past whose last byte AddressSanitizer allows no access.
runtime::SharedFile fileOf(const uint8_t *data, size_t size);

/// Reads every byte, and checks that the spare bits of a narrow type are clear.
void checkElements(const runtime::TensorView &tensor);

/// Loads each parameter of a modest size, as several wanted types.
void checkParameters(runtime::Result<runtime::StoredParameters> parameters);

} // namespace tegula::fuzz
