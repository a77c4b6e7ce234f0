// A program for several processes is the program of one of them.
//
// All run the same code on their own shards, and differ only by `tg.rank` and what they are given.
// So after the import no step knows of a mesh: the whole tensors live on only in these attributes,
// for the files that `tegula run` reads and writes.
#pragma once

#include "runtime/base/sharding.h"

#include <mlir/IR/BuiltinOps.h>

namespace tegula {

/// On a function: how many processes run it together, as an i64 of 2 or more. The functions of a
/// module that have it agree.
constexpr llvm::StringLiteral kProcessesAttr = "tg.processes";

/// On a function that only one process runs, while the others run their own: its exchanges start
/// in the order of its source, which is all that the functions have in common.
constexpr llvm::StringLiteral kOwnModuleAttr = "tg.own_module";

/// On an argument, a result or an external parameter that is one shard of a whole.
constexpr llvm::StringLiteral kShardingAttr = "tg.sharding";

/// On the external parameter that is the rank of the process.
constexpr llvm::StringLiteral kIsRankAttr = "tg.is_rank";

/// Of a module, or of the function that an op is or is in.
int64_t processCountOf(mlir::Operation *op);

/// The value of `kShardingAttr`.
mlir::Attribute shardingAttribute(mlir::MLIRContext *context, const runtime::Sharding &sharding);
/// None if the attributes, which may be null, have none that is well formed.
std::optional<runtime::Sharding> shardingIn(mlir::DictionaryAttr attributes);

} // namespace tegula
