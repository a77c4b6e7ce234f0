// Hugging Face's safetensors format.
//
// A file is the 64-bit length of a JSON header, the header, and the elements of all tensors with no
// gaps. The header maps each name to {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}.
// A sharded model adds a JSON index, whose "weight_map" maps each name to a file beside it.
#pragma once

#include "runtime/io/parameter_files.h"

namespace tegula::runtime {

bool isSafetensors(Bytes content);
Result<StoredParameters> readSafetensors(const SharedFile &file);

bool isShardIndex(Bytes content);
/// The names of the shards, each once. None leads out of the folder. The index is UTF-8, or UTF-16
/// with a byte order mark.
Result<std::vector<std::string>> readShardIndex(Bytes content);

} // namespace tegula::runtime
