// ggml's GGUF format, versions 2 and 3.
//
// A file is a header, typed key-value pairs, a record for each tensor, and the elements at aligned
// offsets. A record lists its sizes innermost first, the reverse of a shape here.
//
// A GGUF type says how a tensor is stored, not what the model computes in. So floats are widened to
// the type that is wanted. A quantized tensor (block_types.h) is listed twice: as its floats, and
// as the bytes of its blocks, which is how the compiler takes it. Only Q8_0 and Q4_0 can be loaded
// as floats, by a module whose external parameters were compiled from another type.
#pragma once

#include "runtime/io/parameter_files.h"

namespace tegula::runtime {

bool isGguf(Bytes content);
Result<StoredParameters> readGguf(const SharedFile &file);

} // namespace tegula::runtime
