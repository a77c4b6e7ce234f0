// How narrow the factors of a product really are. They reach it widened to the type of its sums.
#pragma once

#include <llvm/ADT/SmallVector.h>
#include <mlir/IR/Value.h>

#include <cstdint>

namespace tegula {

/// The factors that dot-product instructions take.
enum class FactorType : uint8_t { Signed8, Unsigned8, Signed16, BFloat16, Float16 };

/// The types that are sure to hold `factor`, a value in the body of a generic, exactly.
llvm::SmallVector<FactorType> typesThatHold(mlir::Value factor);

} // namespace tegula
