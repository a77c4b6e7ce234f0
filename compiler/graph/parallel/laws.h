// The laws that a combiner or a comparator must obey for threads to share its work.
//
// StableHLO asks for those laws, and leaves the result open where they are broken. Programs break
// them all the same, as with `a + abs(b)`, or with a comparison that forgets NaN, and count on the
// result that a CPU gives. So bodies are tried on samples (samples.h), and one that fails stays in
// order. Passing proves nothing, and so is no licence where the model defines the order.
#pragma once

#include <mlir/IR/Block.h>

#include <cstdint>
#include <optional>

namespace tegula::parallel {

/// Whether each result of a scan's or a scatter's combiner is one op on its two arguments, which is
/// known to be associative.
bool isPlainCombiner(mlir::Block &combiner);

/// A body that takes in one term after another.
struct Fold {
  mlir::Block *body = nullptr;
  /// Whether its arguments have the totals before the terms, as those of a scan do.
  bool hasTotalsFirst = false;
  /// For each total: the constant that it starts as, and that all its terms are. Null if unknown.
  llvm::SmallVector<mlir::Attribute> starts;
  llvm::SmallVector<mlir::Attribute> terms;

  template <typename List>
  List arguments(const List &totals, const List &next) const {
    List all = hasTotalsFirst ? totals : next;
    llvm::append_range(all, hasTotalsFirst ? next : totals);
    return all;
  }
};

/// An argmax that never asks for NaN is associative only with one more total: a flag, which a term
/// sets if it has a NaN.
enum class Grouping : uint8_t {
  Free,
  /// As `total > term ? total : term`. Nothing before a flag counts.
  RestartsAtNans,
  /// As `term > total ? term : total`. A flagged side does not count.
  SkipsNans,
};

/// How a tree of steps gives what the fold does. Nothing if none is found to.
std::optional<Grouping> findGrouping(const Fold &fold);

/// A plain `<` orders floats only once the NaNs have been put somewhere.
enum class Order : uint8_t { AsWritten, WithNansLast };

/// Nothing if the comparator of a sort is not found to be an order.
std::optional<Order> findOrder(mlir::Block &comparator);

} // namespace tegula::parallel
