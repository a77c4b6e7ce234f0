// Which dispatches print their tensors as they run.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On a dispatch, and then on its launch: the name under which it is traced.
constexpr llvm::StringLiteral kTracedAsAttr = "tg.traced_as";

} // namespace tegula
