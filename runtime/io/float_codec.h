// Floating-point elements of every width, to and from double, which holds them all exactly.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// `type` is a real floating-point type. `element` need not be aligned.
double loadFloat(ElementType type, const std::byte *element);

/// Rounds to nearest, ties to even. False if the value is out of the type's range, or is an
/// infinity or a NaN that the type lacks.
[[nodiscard]] bool storeFloat(ElementType type, double value, std::byte *element);

/// The distance from 1 to the next number of the type.
double epsilonOf(ElementType type);

/// The type of the two parts of a complex type. Any other type is its own.
ElementType componentOf(ElementType type);

} // namespace tegula::runtime
