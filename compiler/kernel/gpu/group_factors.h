// The factors of a grouped product (weights/grouped.h), as a GPU's integer instructions take them.
//
// Four steps of one column are the unsigned bytes of one word. They are packed so that a shift and
// a mask of each plane give that. Four steps of a row are one word too, or two if they have 16
// bits.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/gpu/product_reader.h"

namespace tegula::gpu {

constexpr int64_t kStepsInWord = 4;

class GroupFactors {
public:
  /// Of a column, a weight is `scale * (byte - zero()) + offset`.
  struct OfWeights {
    mlir::Value scale;
    /// Null if there is none.
    mlir::Value offset;
  };
  struct OfActivations {
    mlir::Value scale;
    /// What the sum of a group's products starts from, which takes off `zero()`. With offsets it is
    /// instead the sum of the codes, which those multiply.
    mlir::Value correction;
  };

  /// Nothing unless the product is a grouped one.
  static std::optional<GroupFactors> of(const ProductReader &reader);

  int64_t groupSteps() const { return rounded_.groupSteps; }
  bool hasWideActivations() const { return rounded_.codeBits == 16; }
  bool hasOffsets() const { return bool(decoder_.offset); }
  /// It is 0 where there are offsets.
  int64_t zero() const { return hasOffsets() ? 0 : codes_.zero; }

  /// What `weights` reads, and what `ofWeights` does.
  void findCodes(AccessFinder &finder, Index column, Index step) const;
  void findScales(AccessFinder &finder, Index column, Index step) const;

  /// These take a step that is a multiple of four.
  mlir::Value weights(Index column, Index step) const;
  Values activations(Index row, Index step) const;

  /// For the group of `step`.
  OfWeights ofWeights(Index column, Index step) const;
  OfActivations ofActivations(Index row, Index step) const;

  /// `sum`, plus the four products.
  mlir::Value addProducts(mlir::ValueRange activations, mlir::Value weights, mlir::Value sum) const;
  /// `total`, plus the real value of a group. `sum` is its integer sum, as an f32.
  mlir::Value addGroup(mlir::Value sum, OfActivations row, OfWeights column,
                       mlir::Value total) const;

private:
  GroupFactors(const ProductReader &reader, RoundedGroups rounded);

  void find(AccessFinder &finder, Index column, Index step, bool wantsPlanes) const;
  formula::Term lookUpByPermutes(formula::Term bundle, bool isUpper) const;
  formula::Term lookUpBySelects(formula::Term codes) const;
  mlir::Value inRounded(RoundedGroups::Operand operand, Index row, Index step) const;

  const ProductReader &reader_;
  VectorBuilder &builder_;
  bool hasByteInstructions_;
  RoundedGroups rounded_;
  Decoder decoder_;
  WholeCodes codes_;
};

} // namespace tegula::gpu
