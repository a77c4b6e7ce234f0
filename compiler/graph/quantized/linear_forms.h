// What a tensor between two quantized layers is, in terms of the integers that it comes from:
//
//     clamp(round(shift + sum of coefficient * integer), lowest, highest) + offset
//
// Coefficients and shifts are constants, in f64, and are shared (shared.h). The rounding may be
// absent. As in factors.h, the ops that the analysis adds are dead unless the caller uses them.
#pragma once

#include "compiler/graph/quantized/shared.h"

namespace tegula::quantized {

/// On the conversion of an integer that stands for a sum of floats, whose last bits were never
/// fixed.
constexpr llvm::StringLiteral kInexactAttr = "tg.inexact";

struct LinearForm {
  struct Part {
    mlir::Value integers;
    bool isUnsigned = false;
    mlir::Value coefficient;
  };

  llvm::SmallVector<Part, 2> parts = {};
  mlir::Value shift;
  double lowest = -formula::kInfinity;
  double highest = formula::kInfinity;
  bool isRounded = false;
  double offset = 0;

  /// How often the program rounds to a float on the way, with a division counted twice.
  int64_t roundings = 0;
  /// Whether some of the integers are inexact, or are requantized from such.
  bool isInexact = false;
};

/// For a tensor of f32, or of the integers that one was converted to. `inexact` has the tensors of
/// bytes that count as such.
std::optional<LinearForm> findLinearForm(Builder &builder, mlir::Value tensor,
                                         const llvm::DenseSet<mlir::Value> &constants,
                                         const llvm::DenseSet<mlir::Value> &inexact);

} // namespace tegula::quantized
