// What each scalar op computes, and how it passes errors on.
//
// An op is written for one set of operands and applied to many *lanes* at a time, so that the cost
// of interpreting it is shared. Floats are computed in double by the C library and rounded to their
// type. None of the compiler's own math is used.
#pragma once

#include "compiler/verify/reference/number.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/IR/Operation.h>

#include <array>
#include <functional>

namespace tegula::reference {

/// The lanes that are on.
using Lanes = llvm::ArrayRef<uint16_t>;

/// Each has a number for every lane. Equal pointers stand for the same value.
using ScalarOperands = std::array<const Number *, 3>;
using ScalarFunction = std::function<void(Lanes, const ScalarOperands &, Number *result)>;

/// One result of an op.
struct ScalarOp {
  mlir::Operation *op;
  unsigned resultNumber;
  /// The type of its first operand.
  Element from;
  /// The type of the result.
  Element to;
  ErrorModel model;
};

/// Null for an op that the reference lacks. Constants and control flow are not among these.
ScalarFunction scalarFunctionOf(mlir::OpResult result, ErrorModel model);

/// Nothing unless `op` is a constant scalar.
std::optional<Number> scalarConstantOf(mlir::Operation *op);

/// The error of an integer when it is read as unsigned, where -1 is far from 0.
double unsignedError(const Element &element, const Number &number);

using ScalarRules = llvm::StringMap<ScalarFunction (*)(const ScalarOp &)>;
ScalarRules integerRules();
ScalarRules floatRules();
ScalarRules complexRules();

/// `function` takes one, two or three numbers and gives one.
template <typename Function>
ScalarFunction lanewise(Function function) {
  return [function](Lanes lanes, const ScalarOperands &operands, Number *result) {
    auto [x, y, z] = operands;
    for (uint16_t lane : lanes) {
      if constexpr (std::is_invocable_v<Function, Number>)
        result[lane] = function(x[lane]);
      else if constexpr (std::is_invocable_v<Function, Number, Number>)
        result[lane] = function(x[lane], y[lane]);
      else
        result[lane] = function(x[lane], y[lane], z[lane]);
    }
  };
}

inline Number truth(bool holds, bool isOpen) {
  return Number::ofInteger(holds ? -1 : 0, isOpen ? 1 : 0);
}

} // namespace tegula::reference
