// The factors of one product of a batch, by row, column and step of the whole depth.
//
// The right matrix is read under its decoder, if it has one, and through its pick of an expert.
// Only there are its addresses known, which wide loads need, and the parts of a weight apart.
#pragma once

#include "compiler/kernel/product.h"
#include "compiler/weights/encoding.h"
#include "compiler/weights/picks.h"

namespace tegula::gpu {

class ProductReader {
public:
  /// Until `enter`, the batch is any, and only addresses can be asked for.
  ProductReader(Emitter &emitter, const Product &product);
  void enter(Index batch);

  Emitter &emitter() const { return emitter_; }
  const Product &product() const { return product_; }
  const std::optional<Decoder> &decoder() const { return decoder_; }
  Index depth() const { return depth_; }
  mlir::Type sumType() const { return product_.left.factor.getType(); }

  /// Whether the columns can be read `count` at a time. The last may then lie in a panel's padding.
  bool comesIn(int64_t count) const;
  /// `count` neighbours from a multiple of that. Those past the last repeat others.
  Position runOfColumns(Index first, int64_t count) const;

  void findLeft(AccessFinder &finder, Index row, Index step) const;
  void findRight(AccessFinder &finder, Index column, Index step) const;

  /// In the type of the sums.
  mlir::Value left(Index row, Index step) const;
  mlir::Value right(Index column, Index step) const;

  /// A value in the body of the generic that makes that side.
  mlir::Value inLeft(mlir::Value wanted, Index row, Index step) const;
  mlir::Value inDecoder(mlir::Value wanted, Index column, Index step) const;
  Position positionInDecoder(Index column, Index step) const;

  mlir::Value multiplyAdd(mlir::Value left, mlir::Value right, mlir::Value sum) const;
  /// Adds one step to `sums`, which are in row-major order.
  Values addStep(llvm::ArrayRef<Index> rows, llvm::ArrayRef<Index> columns, Index step,
                 mlir::ValueRange sums) const;

private:
  Position loopsAt(Index row, Index column, Index step) const;
  Position positionBehindReshapes(const Contraction::Side &side, llvm::ArrayRef<Index> loops) const;

  Emitter &emitter_;
  IndexSpace &space_;
  const Product &product_;
  Index depth_;
  std::optional<Decoder> decoder_;
  std::optional<Pick> pick_;
  /// The one loop of the columns, if they are in panels.
  std::optional<unsigned> paddedLoop_;
  Index batch_;
  Index expert_;
};

/// `index`, or the last below `limit`, as a plain counter. Multiples of that are simple to divide.
Index counterBelow(VectorBuilder &builder, Index index, Index limit);

} // namespace tegula::gpu
