// Links object files with lld, in this process and without touching the disk.
#pragma once

#include "compiler/backend/cpu/image.h"

namespace tegula {

/// A call of a library function, writable data or an absolute address is an error, at `location`.
mlir::FailureOr<Image> linkImage(llvm::ArrayRef<std::string> objects, const Target &target,
                                 mlir::Location location);

} // namespace tegula
