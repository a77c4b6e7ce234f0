// A *grouped product* multiplies weights whose scale changes along the depth in integers.
//
// Within a group of 16 or 32 steps, a weight is `scale * number + offset`, where the number is
// whole and small. The activations are rounded in the same groups, each with a scale of its own. So
//
//     sum of activation * weight  =  activation scale * (scale * sum of code * number
//                                                         + offset * sum of codes)
//
// and the floats are met once for each group. This finds that form in a Dequantization. It follows
// sums and products from the weight back to a value that only the codes make, and tries that value
// on every code. So no format is known by name.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/weights/dequantization.h"

#include <optional>

namespace tegula {

/// One instruction looks up a register of codes in a table of this size.
using CodeTable = std::array<int8_t, 16>;

/// These give an i32.
formula::Term unsignedOf(formula::Term code);
formula::Term joinPlanes(formula::Term low, formula::Term high);

/// The entry for a code of 4 bits, as an i32. The table lies in the bits of constants, which keeps
/// a weight plain arithmetic.
formula::Term lookUpCode(formula::Term code, const CodeTable &table);

struct GroupedWeights {
  int64_t groupSteps = 0;
  /// Its planes are nodes.
  WholeCodes codes;
};

std::optional<GroupedWeights> findGroups(const Dequantization &found);

/// Gives `weight`, from a DecoderBody of such weights, as `scale * number` or that plus an offset.
/// `stepwise` and `shared` are the elements of the leaves that change within a group, and of the
/// rest.
mlir::Value writeAsGrouped(mlir::ImplicitLocOpBuilder &builder, mlir::Value weight,
                           llvm::ArrayRef<mlir::Value> stepwise,
                           llvm::ArrayRef<mlir::Value> shared);

} // namespace tegula
