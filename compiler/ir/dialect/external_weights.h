// Weights that are not in the module, but are made from the user's files when it is loaded.
//
// Such a weight is an immutable `ml_program.global` whose value is `#ml_program.extern`. Its loads
// are pure, so every step treats it as a constant that it cannot look into. In the planned form its
// buffer is a `tg.state` that nobody writes.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace tegula {

/// On the module: an array with the `tg.name` and `tg.type` of each external parameter.
constexpr llvm::StringLiteral kParametersAttr = "tg.parameters";

/// On a weight that is a parameter as it is in its file: the parameter's number.
constexpr llvm::StringLiteral kParameterAttr = "tg.parameter";

/// On a weight that was computed for each process: which of its values each takes, as i32. Value N
/// is a constant in an attribute of its own, `kShardPrefix` and N, where blobs are looked for.
constexpr llvm::StringLiteral kHeldShardsAttr = "tg.held_shards";
constexpr llvm::StringLiteral kShardPrefix = "tg.shard";

/// On the module: the bytes of a compiled module whose functions make all other weights, and an
/// array with a dictionary for each call of one.
constexpr llvm::StringLiteral kInitializerModuleAttr = "tg.initializer_module";
constexpr llvm::StringLiteral kInitializersAttr = "tg.initializers";

/// In that dictionary: a string, the numbers of parameters as i32, and the names of weights.
constexpr llvm::StringLiteral kInitializerFunction = "function";
constexpr llvm::StringLiteral kInitializerArguments = "arguments";
constexpr llvm::StringLiteral kInitializerResults = "results";

} // namespace tegula
