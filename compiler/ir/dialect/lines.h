// Marks on the reductions, scans, sorts and scatters that the threads of a GPU may share.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On a scan, or on a reduction whose input i goes with its total i: the model leaves the grouping
/// of its steps open, as StableHLO does. The first steps of the graph stage take it off.
constexpr llvm::StringLiteral kMayRegroupAttr = "tg.may_regroup";

/// On a scan or a scatter whose steps are to be grouped as a tree, which keeps their order.
constexpr llvm::StringLiteral kAssociativeAttr = "tg.associative";

/// On a sort or a scan that only slices read, which all take as much from the start of each line.
/// They follow it at once, and join its kernel, which stores nothing else. So may conversions of
/// them.
constexpr llvm::StringLiteral kTrimmedAttr = "tg.trimmed";

/// On a sort of a dynamic length: the most that this can be.
constexpr llvm::StringLiteral kLongestAttr = "tg.longest";

} // namespace tegula
