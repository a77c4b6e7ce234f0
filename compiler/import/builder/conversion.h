// Changing the type of an element: by value, by bits, or to a position.
#pragma once

#include "compiler/import/builder/scalar.h"

namespace tegula::building {

/// Floats become integers by truncation, saturating, with NaN as 0. Integers wrap. Whatever is not
/// zero is true. A complex number loses its imaginary part.
Scalar convert(Scalar number, mlir::Type type);

/// A narrow float as f32. Any other number stays.
Scalar widen(Scalar number);

/// The same bits under another real type of the same width.
Scalar bitcast(Scalar number, mlir::Type type);

/// An integer as a position. Unsigned ones that an index cannot hold stay far out of bounds.
Size toIndex(Scalar integer);

/// A signed integer that is ordered as the float is by IEEE 754's total order, in which -0 is
/// below +0 and NaNs lie beyond the infinities.
Scalar totalOrderKey(Scalar number);

/// Rounds a float to fewer bits. What overflows becomes infinite, and what underflows zero.
Scalar reducePrecision(Scalar number, int64_t exponentBits, int64_t mantissaBits);

} // namespace tegula::building
