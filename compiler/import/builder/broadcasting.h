// Broadcasting dynamic sizes.
//
// A dimension is either kept or, if its size is 1, repeated. A loop nest must know which when it is
// compiled. Nearly always the sizes tell; where they do not, the positions are computed instead.
#pragma once

#include "compiler/import/builder/tensor.h"

namespace tegula::building {

/// The size that NumPy's rule gives to two sizes. Whether both reach it is checked later.
Size broadcastSize(GraphBuilder &builder, Size left, Size right);

/// `broadcast`, with a check that each size is either 1 or that of its dimension in `shape`.
Tensor broadcastChecked(GraphBuilder &builder, const Tensor &tensor, llvm::ArrayRef<Size> shape,
                        llvm::ArrayRef<int64_t> dimensions);

} // namespace tegula::building
