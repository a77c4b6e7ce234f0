// What a function says about where its tensors are, in one form for all spellings.
//
// A manual computation (`shard_map`) is no region here. A tensor *enters* it, by which each process
// takes its shard for a tensor of its own, and *leaves* it the other way. The ops between are
// *manual*, and stay as they are. Along axes that are not manual, all processes do the same work.
#pragma once

#include "compiler/import/stablehlo/sharding/shardy_text.h"
#include "compiler/import/stablehlo/sharding/signature.h"

#include <llvm/ADT/MapVector.h>

namespace tegula::stablehlo {

struct Annotation {
  enum class Kind : uint8_t {
    Constraint,
    Entry,
    Exit,
    /// From one manual computation to the one around it, whose ops expect a whole tensor.
    InnerExit,
  };

  Kind kind;
  /// Of the tensor outside.
  StatedSharding sharding;
};

struct Annotations {
  /// Replaces each op that `isAnnotation` by casts that are in `casts`, one for each tensor.
  static mlir::FailureOr<Annotations> read(mlir::func::FuncOp function, const ShardyParser &shardy,
                                           int64_t processCount);

  /// As `Port::allOf` lists them. One that has no sharding is open in every dimension.
  std::vector<StatedSharding> ports;
  llvm::MapVector<mlir::Operation *, Annotation> casts;
  llvm::DenseSet<mlir::Operation *> manualOps;
};

bool isAnnotation(mlir::Operation *op);

/// Whether the op is a collective among partitions, or tells them apart.
bool knowsOfPartitions(mlir::Operation *op);

} // namespace tegula::stablehlo
