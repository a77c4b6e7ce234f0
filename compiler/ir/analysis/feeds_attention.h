// Before fusion, a step must often guess whether it would tear attention (attention.h) apart.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <cstdint>

namespace tegula {

/// A row runs on one core of a CPU. With fewer in all, separate kernels share the work out better.
constexpr int64_t kFewestAttentionRows = 4;

/// Fusion pays where the scores are much larger than the keys and values, which each tile packs.
constexpr int64_t kLargestHead = 256;

/// Whether a product that could be the second of attention on a GPU reads what is made of the
/// totals, and sums over as much. With few rows of a static length, a first product must be
/// there too, since anything else is better cut into parts.
bool feedsAttention(mlir::linalg::GenericOp reduction);

} // namespace tegula
