#include "compiler/ir/dialect/dialect.h"

#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/host_ops.h"
#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/warpgroup_ops.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/MemRef/IR/MemRef.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/Dialect/Vector/IR/VectorOps.h>
#include <mlir/IR/DialectImplementation.h>

#include "compiler/ir/dialect/dialect.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "compiler/ir/dialect/types.cpp.inc"

using namespace mlir;

namespace tegula {

void tg::TgDialect::initialize() {
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/ops.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/kernel_ops.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/host_ops.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/warpgroup_ops.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/dialect/exchange_ops.cpp.inc"
      >();
  addBufferOps();
}

void loadDialects(MLIRContext &context) {
  context.loadDialect<tg::TgDialect, arith::ArithDialect, complex::ComplexDialect,
                      func::FuncDialect, linalg::LinalgDialect, math::MathDialect,
                      memref::MemRefDialect, ml_program::MLProgramDialect, scf::SCFDialect,
                      tensor::TensorDialect, vector::VectorDialect>();
}

} // namespace tegula
