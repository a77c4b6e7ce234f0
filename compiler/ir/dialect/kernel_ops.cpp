#include "compiler/ir/dialect/kernel_ops.h"

#define GET_OP_CLASSES
#include "compiler/ir/dialect/kernel_ops.cpp.inc"
