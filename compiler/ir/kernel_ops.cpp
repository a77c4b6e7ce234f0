#include "compiler/ir/kernel_ops.h"

#define GET_OP_CLASSES
#include "compiler/ir/kernel_ops.cpp.inc"
