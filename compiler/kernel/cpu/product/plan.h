// Finds out how the matrices of a product lie in memory, and has it scheduled. No code is written.
#pragma once

#include "compiler/kernel/product.h"
#include "compiler/schedule/cpu/product.h"
#include "compiler/weights/encoding.h"
#include "compiler/weights/picks.h"

namespace tegula::cpu {

/// A product whose depth is cut into runs (schedule/cpu/product.h). With a dot-product instruction,
/// a step is one of its bundles.
class ProductPlan {
public:
  /// In elements. They are null where a matrix is not simply stored.
  struct Strides {
    /// From row to row of the left matrix, or from column to column of the right.
    Index across;
    Index step;
  };

  /// Sets the builder's width. With `wholeRows`, a block is that many rows of all columns. With
  /// `leftRowStride`, a matrix in scratch stands in for the left one.
  ProductPlan(Emitter &emitter, Product whole, std::optional<int64_t> wholeRows = {},
              Index leftRowStride = {});

  Position loopsAt(Index batch, Index row, Index column, Index run, Index step) const;
  AccessFinder accessesOf(const Contraction::Side &side, llvm::ArrayRef<Index> loops) const;
  /// Where the generic behind that side's reshapes is read.
  Position positionInDecoder(const Contraction::Side &side, llvm::ArrayRef<Index> loops) const;
  Position positionInDecoder(llvm::ArrayRef<Index> loops) const {
    return positionInDecoder(product.right, loops);
  }
  /// Writes the code that finds the `expert` of a member of the batch.
  void pickExpert(Index batch) const;
  Strides stridesOf(const Contraction::Side &side) const;
  int64_t stepsAtOnce() const { return facts.dot ? facts.dot->instruction().steps() : 1; }
  /// Whether the last bundle may lack some of its steps.
  bool isRagged() const { return facts.dot && !mod(bundledSize, stepsAtOnce()).is(0); }

  Emitter &emitter;
  Product product;
  mlir::Type sumType;
  /// Of the right matrix.
  std::optional<Decoder> decoder;
  /// Set if the decoder gives a stack of matrices. `expert` is then the one of the current block.
  std::optional<Pick> pick;
  mutable Index expert;
  /// Of the left matrix, in a grouped product.
  std::optional<RoundedGroups> rounded;
  ProductFacts facts;
  /// The contraction's loop whose steps are bundled, and its size.
  unsigned bundledLoop = 0;
  Index bundledSize;
  /// Whether the decoder's operand has the bundles of the right matrix.
  bool areBundlesStored = false;
  Index runCount;
  Index runLength;
  ProductSchedule schedule;

private:
  Position positionBehindReshapes(const Contraction::Side &side, llvm::ArrayRef<Index> loops) const;
  bool findGroups();
  void bundleSteps();
  void splitRunsAt(size_t dimension);
  void findRuns();
  bool isDecodedEvenly() const;
  AccessFinder probe(const Contraction::Side &side, Index column, Index step) const;
  Index anyVector(Index size) const;
  bool hasWidth(const AccessFinder &finder, int64_t bits) const;
  bool isLeftReady(const AccessFinder &finder, Index step) const;
  std::optional<int64_t> rowStride() const;
  MatrixFacts describeLeft() const;
  MatrixFacts describeRight() const;
  bool hasSteadyScale() const;

  IndexSpace &space_;
  /// The dimensions of the depth before this one count runs, and the others the steps of a run.
  size_t firstStepDimension_ = 0;
};

} // namespace tegula::cpu
