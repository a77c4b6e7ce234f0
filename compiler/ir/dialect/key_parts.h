// On a GPU, attention whose keys are cut into parts is two kernels with the same ops. They meet in
// a tensor of [batches, parts, queries, columns + kPartFields] sums, whose content is undefined as
// far as those ops say.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>

namespace tegula {

/// On the first kernel, whose only result is that tensor.
constexpr llvm::StringLiteral kWritesPartsAttr = "tg.writes_parts";
/// On the second, which gives the results of attention. The tensor is its last argument.
constexpr llvm::StringLiteral kMergesPartsAttr = "tg.merges_parts";

/// What a part knows of a query besides its mixture, with padding to keep that aligned.
constexpr int64_t kPartFields = 4;

} // namespace tegula
