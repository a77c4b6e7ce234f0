// Single elements as text. The locale changes nothing.
#pragma once

#include "runtime/base/tensor_type.h"

namespace tegula::runtime {

/// Reads one number of a type that is not complex. A value out of the type's range is refused.
Status parseElement(ElementType type, std::string_view text, std::byte *element);

/// The shortest text that reads back as the same value. A complex number is "(real,imaginary)".
std::string formatElement(ElementType type, const std::byte *element);

/// Wide enough for both i64 and ui64.
using WideInteger = __int128;

/// `type` is i1 or an integer type.
WideInteger loadInteger(ElementType type, const std::byte *element);

} // namespace tegula::runtime
