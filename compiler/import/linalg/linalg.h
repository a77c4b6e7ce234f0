// From linalg on tensors, as torch-mlir writes it, to the graph form. The same steps take the
// `shape`, `tensor` and `arith` ops with which TensorFlow computes dynamic shapes.
//
// The graph form is made of the same dialects, but of few of their ops, and it promises more:
// upstream leaves a size that disagrees or an index out of bounds undefined, and here neither may
// touch memory. So besides rewriting ops, these steps add the checks that a program lacks.
#pragma once

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/DialectRegistry.h>

namespace tegula::linalg_input {

/// The dialects that a model may use and no form does, `tm_tensor` among them.
void registerDialects(mlir::DialectRegistry &registry);

/// Leaves only the upstream ops of the graph form, beside any StableHLO. Arguments and results that
/// are scalars become tensors of rank 0. Lists the ops that it cannot convert.
mlir::LogicalResult legalize(mlir::ModuleOp module);

} // namespace tegula::linalg_input
