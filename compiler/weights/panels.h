// A matmul reads its weights in panels: a few vectors of columns, for one step of depth after
// another. Stored that way, a panel is one stream of memory.
//
//     weights[k, n]  =  packed[n / width, k, n % width]
//
// The rewrite says just that. It puts a packing op after the constant, which constant evaluation
// runs, and a decoder that undoes it before the matmul. So the program means what it did: fusion
// inlines the decoder, and the index arithmetic cancels.
#pragma once

#include <mlir/IR/Builders.h>

#include <tuple>

namespace tegula {

/// The packed tensor has the dimensions of `order`, then one of `width` for the columns of a panel.
struct Layout {
  /// Dimensions of the weights, outermost first. That of the columns counts panels.
  llvm::SmallVector<unsigned> order;
  unsigned columns = 0;
  int64_t width = 1;

  bool operator<(const Layout &other) const {
    return std::tie(order, columns, width) < std::tie(other.order, other.columns, other.width);
  }
};

mlir::Value pack(mlir::ImplicitLocOpBuilder &builder, mlir::Value weights, const Layout &layout);

/// The view of `packed` as the weights, of that `type`, that it was made from.
mlir::Value unpack(mlir::ImplicitLocOpBuilder &builder, mlir::Value packed,
                   mlir::RankedTensorType type, const Layout &layout);

} // namespace tegula
