// ggml's GGUF format, versions 2 and 3.
//
// A file is a header, typed key-value pairs, a record for each tensor, and the elements at aligned
// offsets. A record lists its sizes innermost first, the reverse of a shape here.
//
// A GGUF type says how a tensor is stored, not what the model computes in. So floats are widened to
// the type that is wanted, and the quantized types are expanded to it. Those come in blocks of 32
// elements with an f16 scale: Q8_0 as signed bytes, Q4_0 as nibbles that are offset by 8.
#pragma once

#include "runtime/io/parameter_files.h"

namespace tegula::runtime {

bool isGguf(Bytes content);
Result<StoredParameters> readGguf(const SharedFile &file);

} // namespace tegula::runtime
