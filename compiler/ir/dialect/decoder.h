// The contract between the graph stage and the kernels about weights that stay narrow.
//
// A *decoder* is a view of packed weights, marked `tg.unpack` like any other, whose body also
// widens and scales them. It means just what it says, so a kernel that knew nothing of decoders
// would be right. The mark tells a matmul how to walk one quickly.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On a decoder: how many steps of depth share one word of memory. Their number divides the
/// innermost dimension of the depth.
constexpr llvm::StringLiteral kStepsPerWordAttr = "tg.steps_per_word";

} // namespace tegula
