#include "compiler/ir/dialect/buffer_ops.h"

#define GET_OP_CLASSES
#include "compiler/ir/dialect/buffer_ops.cpp.inc"

void tegula::tg::TgDialect::addBufferOps() {
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/buffer_ops.cpp.inc"
      >();
}
