// NumPy's .npy format.
//
// An array is a magic string, a version, the length of a header, the header, and the elements. The
// header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
// Arrays may follow one another in a file.
//
// NumPy has no names for the types of ml_dtypes and stores them as opaque bytes. Two such bytes are
// bf16; what one byte is, only the reader can know.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// Elements as they lie in a file.
struct StoredArray {
  TensorType type;
  Bytes data;
  bool isColumnMajor = false;
  bool isBigEndian = false;
};

/// Reads the array at the front of `file`, and advances `file` past it. Opaque one-byte elements
/// are taken to be `expected`, if that is a type which NumPy stores so.
Result<StoredArray> readNpy(Bytes &file, std::optional<ElementType> expected = std::nullopt);

/// The same for the header alone. The array has no data.
Result<StoredArray> readNpyHeader(Bytes &file, std::optional<ElementType> expected);

/// What goes in front of the elements. Its length is a multiple of 64.
std::string npyHeader(ElementType element, Shape shape);

} // namespace tegula::runtime
