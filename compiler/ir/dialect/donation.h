// A donated argument gives its memory to a result, so that a cache is updated where it lies.
//
// The program treats the *result's* memory as if it held the argument, and starts by copying the
// argument there. A caller who gives the same memory for both makes that copy nothing. Any other
// caller keeps its argument, so no argument is ever written without its owner's consent.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <optional>

namespace tegula {

/// On an argument: the number of the result that takes its memory. No two name the same result.
/// From the planned form on, the two have the same type and sizes.
constexpr llvm::StringLiteral kDonatedToAttr = "tg.donated_to";

/// On an argument that the user donates. A model's own donation is for its framework's arrays, and
/// gives no consent to overwrite others.
constexpr llvm::StringLiteral kDonatedByUserAttr = "tg.donated_by_user";

inline std::optional<unsigned> donatedTo(mlir::func::FuncOp function, unsigned argument) {
  auto result = function.getArgAttrOfType<mlir::IntegerAttr>(argument, kDonatedToAttr);
  if (!result || result.getValue().uge(function.getNumResults()))
    return std::nullopt;
  return result.getValue().getZExtValue();
}

} // namespace tegula
