// Writes the arithmetic of a Dequantization as scalar ops, for one weight.
#pragma once

#include "compiler/weights/dequantization.h"

#include <mlir/IR/IRMapping.h>

namespace tegula {

class DecoderBody {
public:
  DecoderBody(mlir::ImplicitLocOpBuilder &builder, const Dequantization &found)
      : builder_(builder), found_(found), elements_(found.nodes.size()) {}

  void addLeaf(size_t number, mlir::Value element) { elements_[number] = element; }
  /// The same for a leaf that is in bundles. `place` is its index along the depth.
  void addBundledLeaf(size_t number, mlir::Value bundle, mlir::Value place);

  /// All leaves behind that node must have been added.
  mlir::Value elementOf(size_t number);

private:
  mlir::Value integer(int64_t number, int64_t bits = kBundleBits);
  mlir::Value shiftOf(const Encoding &encoding, mlir::Value place);
  mlir::Value extended(mlir::Value value, bool isSigned);
  mlir::Value convertFromBundle(mlir::Operation &op, const mlir::IRMapping &copies);

  mlir::ImplicitLocOpBuilder &builder_;
  const Dequantization &found_;
  llvm::SmallVector<mlir::Value> elements_;
  /// For each code from a bundle, an integer that has it in its highest bits.
  llvm::DenseMap<mlir::Value, mlir::Value> atTop_;
};

} // namespace tegula
