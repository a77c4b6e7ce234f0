// NumPy's .npz format: a ZIP archive with a NAME.npy for each array, stored or deflated.
//
// An archive is read from its end, where a record points to the directory of its members. Sizes and
// offsets that 32 bits do not hold are all ones, and have their values in ZIP64 records.
#pragma once

#include "runtime/io/parameter_files.h"

namespace tegula::runtime {

bool isZip(Bytes content);
Result<StoredParameters> readNpz(const SharedFile &file);

} // namespace tegula::runtime
