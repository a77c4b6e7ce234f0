// Which tensor of a parameter file an argument stands for.
//
// JAX names a leaf of a pytree by its path from the function's own argument, as in
// `params['h'][0]['w']`, while a checkpoint starts somewhere inside the tree: `h.0.w`. So the
// leading parts of a path may be left out, but the same number for all leaves of a tree: the one
// that finds the most. A tree is then bound as a whole, and a leaf that is not found is an error.
#pragma once

#include "runtime/io/parameter_files.h"

namespace tegula {

/// For each of a function's argument names, its tensor or null. An empty name has none.
runtime::Result<std::vector<const runtime::StoredParameter *>>
matchParameters(std::span<const std::string> names, const runtime::ParameterFiles &files);

} // namespace tegula
