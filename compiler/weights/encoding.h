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
//
// For a *grouped product* (grouped.h) neighbours go to different *slots* of the bundle instead: its
// four bytes or two halves. A shift and a mask then leave one operand of such an instruction.
#pragma once

#include <mlir/Dialect/Linalg/IR/Linalg.h>

#include <optional>

namespace tegula {

constexpr int64_t kBundleBits = 32;

/// How the stored bits of a weight make the whole number that its scale multiplies.
struct WholeCodes {
  /// The decoder's operands that hold those bits, the lowest first, and how many each holds.
  llvm::SmallVector<int64_t> planes;
  llvm::SmallVector<int64_t> planeBits;
  /// The number is `(bits ^ flip) - zero`, or with a table `table[bits] - zero`. What `zero` is
  /// taken from lies between 0 and `largest`, which fits a byte.
  int64_t flip = 0;
  llvm::SmallVector<int64_t> table = {};
  int64_t zero = 0;
  int64_t largest = 0;

  int64_t bits() const { return llvm::sum_of(planeBits); }
  bool operator==(const WholeCodes &) const = default;
};

struct Encoding {
  /// What is stored for each weight, apart from what groups share.
  int64_t codeBits = 0;
  /// It divides the innermost dimension of the depth.
  int64_t codesInBundle = 1;
  int64_t slots = 1;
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
  /// For a grouped product. The decoder then yields `scale * number`, perhaps plus an offset.
  std::optional<WholeCodes> whole = std::nullopt;

  int64_t bundleBits() const { return codeBits * codesInBundle; }
  /// Where the code of that number starts in its bundle.
  int64_t shiftOf(int64_t code) const {
    return code % slots * (kBundleBits / slots) + code / slots * codeBits;
  }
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
  /// Null unless the codes are whole, and something is added to them once they are scaled.
  mlir::Value offset;
};

/// Nothing unless a decoder gives `weights`.
std::optional<Decoder> decoderOf(mlir::Value weights);

/// The other factor of a grouped product: a generic that yields `code * scale`.
struct RoundedGroups {
  /// Its operands. A sum is that of a group's codes, and only kernels read it.
  enum Operand : uint8_t { Codes, Scales, Sums };

  mlir::linalg::GenericOp generic;
  int64_t groupSteps = 0;
  /// 8 or 16.
  int64_t codeBits = 0;

  int64_t slots() const { return kBundleBits / codeBits; }
};

void markRoundedGroups(mlir::linalg::GenericOp generic, int64_t groupSteps);
std::optional<RoundedGroups> roundedGroupsOf(mlir::Value activations);

} // namespace tegula
