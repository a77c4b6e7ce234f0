// Loops whose sums are about as accurate at any length as a short one.
//
// Each addition to a running sum rounds at the size of the sum, so the error grows with the number
// of terms, until after 2^24 of them an f32 no longer moves. A long loop therefore keeps a sum in
// two parts. Terms are added to a small *partial* sum. After each block of them that is *banked*:
// added to the large part, with the exact error of this addition as the next block's start. So the
// only error left is that within the blocks, and a term still costs one addition.
#pragma once

#include "compiler/kernel/vector_builder.h"

namespace tegula {

/// Moves as much of `partial` into `banked` as that can hold. Both are sums of `type`.
void bank(VectorBuilder &builder, mlir::Type type, mlir::Value &banked, mlir::Value &partial);

class SumLoop {
public:
  using BlockBody = llvm::function_ref<Values(VectorBuilder::Span, mlir::ValueRange carried)>;

  /// Banking takes 8 instructions. A sum of this many equal terms, the worst kind, is within 1e-6.
  static constexpr int64_t kBlockTerms = 64;

  /// `sums` has the type of each carried value that is a sum, and null for the others.
  SumLoop(VectorBuilder &builder, llvm::ArrayRef<mlir::Type> sums, int64_t blockTerms = kBlockTerms)
      : builder_(builder), sums_(sums), blockTerms_(blockTerms) {}

  /// The roundings that a loop of `count` steps leaves in its sums, if each step leaves `terms`.
  /// A loop in blocks leaves one.
  int64_t termsOf(Index count, int64_t terms) const;

  /// As `VectorBuilder::loop`, where each step adds `terms` to each sum.
  Values run(Index count, int64_t terms, mlir::ValueRange initial, VectorBuilder::LoopBody body);
  /// For a body that has its own loop over each block of `span`, and adds one term to each sum for
  /// every `stride` indices.
  Values runBlocks(VectorBuilder::Span span, int64_t stride, mlir::ValueRange initial,
                   BlockBody body);

  /// Within a body, which is given partial sums: the whole of the carried value `number`.
  mlir::Value whole(size_t number, mlir::Value partial) const;

private:
  bool isLong(Index count, int64_t mostSteps) const;
  Values inBlocks(Index count, int64_t blockSteps, mlir::ValueRange initial, BlockBody body);

  VectorBuilder &builder_;
  llvm::SmallVector<mlir::Type> sums_;
  int64_t blockTerms_;
  /// For each carried value. Empty outside a loop in blocks.
  Values banked_;
};

} // namespace tegula
