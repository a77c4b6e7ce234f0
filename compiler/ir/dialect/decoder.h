// The two ops on either side of weights that are stored in another form (weights/encoding.h).
#pragma once

#include <mlir/IR/Operation.h>

namespace tegula {

/// On a generic that lays out weights. It is always run ahead of any call, though padding makes its
/// result larger.
constexpr llvm::StringLiteral kPackAttr = "tg.pack";

/// On a decoder. Only weights/encoding.cpp reads and writes its value.
constexpr llvm::StringLiteral kEncodingAttr = "tg.encoding";

/// A *decoder* is a generic that shows stored weights as the program has them. It counts as free,
/// and stays whole until it is fused into its readers.
inline bool isDecoder(mlir::Operation *op) {
  return op && op->hasAttr(kEncodingAttr);
}

} // namespace tegula
