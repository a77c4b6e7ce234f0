// The simplifier's rules, by the op that each looks at.
//
// Each function gives whether it changed anything, and keeps to the contract in sweep.h. Upstream's
// canonicalization patterns are not used: they would bring in ops that the graph form lacks.
#pragma once

#include "compiler/graph/simplify/sweep.h"
#include "compiler/ir/dialect/ops.h"

#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace tegula {

// scalar_rules.cpp
bool copyHostConstants(mlir::Operation *op, Sweep &sweep);
bool simplifyScalar(mlir::Operation *op, Sweep &sweep);
bool simplify(mlir::linalg::IndexOp op, Sweep &sweep);
bool simplify(tg::CheckOp op, Sweep &sweep);

// shape_rules.cpp
/// For an op whose results have the types of its destinations, or that has no tensor results.
bool absorbCasts(mlir::Operation *op, Sweep &sweep);
bool simplify(tg::ReshapeOp op, Sweep &sweep);
bool simplify(mlir::tensor::EmptyOp op, Sweep &sweep);
bool simplify(mlir::tensor::DimOp op, Sweep &sweep);
bool simplify(mlir::tensor::ExtractSliceOp op, Sweep &sweep);
bool simplify(mlir::tensor::InsertSliceOp op, Sweep &sweep);
bool simplify(mlir::func::ReturnOp op, Sweep &sweep);

// generic_rules.cpp
bool simplify(mlir::linalg::GenericOp op, Sweep &sweep);

// extract_rules.cpp
/// Whether host code keeps values of `type` in registers.
bool isHostInteger(mlir::Type type);
bool simplify(mlir::tensor::ExtractOp op, Sweep &sweep);

// control_flow_rules.cpp
bool simplify(mlir::scf::IfOp op, Sweep &sweep);
bool simplify(mlir::scf::ForOp op, Sweep &sweep);
bool simplify(mlir::scf::WhileOp op, Sweep &sweep);

} // namespace tegula
