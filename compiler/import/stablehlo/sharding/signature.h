// Tells the rest of the compiler how the shards in a signature make whole tensors.
#pragma once

#include "compiler/import/stablehlo/lowering/process_grid.h"
#include "compiler/import/stablehlo/sharding/shardy_text.h"
#include "compiler/import/stablehlo/sharding/xla_text.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace tegula::stablehlo {

/// An argument or a result of a function.
struct Port {
  static std::vector<Port> allOf(mlir::func::FuncOp function);

  mlir::Type type() const;
  /// Null if absent.
  mlir::Attribute attribute(llvm::StringRef name) const;
  void setAttribute(llvm::StringRef name, mlir::Attribute value) const;

  mutable mlir::func::FuncOp function;
  unsigned number = 0;
  bool isResult = false;
};

/// What the port's attributes say. With none, it is open in every dimension.
mlir::FailureOr<StatedSharding> shardingOf(const Port &port, const ShardyParser &shardy,
                                           int64_t processCount);

/// Sets `tg.sharding`, unless every process has the same tensor. The tensors of replicas, and of
/// the places of `manual`, are stacked along a new first dimension.
void describeShards(const Port &port, const Distribution &distribution, const Cut &manual,
                    ProcessGrid grid);

} // namespace tegula::stablehlo
