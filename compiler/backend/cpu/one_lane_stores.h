// Steps around a fault of LLVM 22 with AVX-512.
//
// Its instruction selection folds a truncation into the masked store of the result. If the mask is
// a constant with one lane set, it then stores that lane at the width that it had before, and so
// overwrites what follows. A store that is already scalar does not come that way.
#pragma once

#include <llvm/IR/Module.h>

namespace tegula {

/// Comes after optimization, which is what makes masks constant.
void scalarizeOneLaneStores(llvm::Module &module);

} // namespace tegula
