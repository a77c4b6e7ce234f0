// How a matrix of weights is stored.
//
// A weight is a *code*, perhaps with scales, zero points and minima that a group of codes shares.
// Each of those is a tensor in panels (panels.h). One generic, the *decoder*, reads them all and
// does the arithmetic, so the program means what it did and any kernel can read the weights. The
// decoder carries an Encoding, which tells a product how to read them fast. No emitter has to look
// at the arithmetic.
//
// Codes of less than a byte are stored in *bundles*: neighbours along the depth share one 32-bit
// integer, the first in its lowest bits. A vector of bundles then yields its vectors of codes by
// shifts alone, and no lane ever changes its place. Bytes and 16-bit floats are bundled too where a
// dot-product instruction multiplies them, as many as it takes at once.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <optional>

namespace tegula {

constexpr int64_t kBundleBits = 32;

struct Encoding {
  /// What is stored for each weight, apart from what groups share.
  int64_t codeBits = 0;
  /// It divides the innermost dimension of the depth.
  int64_t codesInBundle = 1;
  int64_t panelColumns = 1;
  /// Whether the codes are the weights, and only their order has changed.
  bool isPlain = false;
  /// Whether the codes are the weights but for their width, and are in bundles.
  bool isBare = false;

  /// The decoder may end in a multiplication that can wait until the codes of a group are summed.
  /// This is then the number of the operand that they share.
  std::optional<int64_t> scaleOperand = std::nullopt;
  /// A group is the weights at one position in these dimensions of the decoder.
  llvm::SmallVector<int64_t> groupDimensions = {};

  int64_t bundleBits() const { return codeBits * codesInBundle; }
  bool operator==(const Encoding &) const = default;
};

/// How codes of this type are stored, if `depth` of them follow each other, and an instruction
/// multiplies `stepsAtOnce` of them.
Encoding encodingOfCodes(mlir::Type code, int64_t depth, int64_t stepsAtOnce = 1);

void setEncoding(mlir::linalg::GenericOp decoder, const Encoding &encoding);

struct Decoder {
  mlir::linalg::GenericOp generic;
  Encoding encoding;
  /// The factors of a weight, in the body. Null without a `scaleOperand`.
  mlir::Value scale;
  mlir::Value unscaled;
};

/// Nothing unless a decoder gives `weights`.
std::optional<Decoder> decoderOf(mlir::Value weights);

} // namespace tegula
