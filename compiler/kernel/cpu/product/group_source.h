// Where a grouped product (weights/grouped.h) gets its weights: from under their decoder, as the
// operands of its instruction.
#pragma once

#include "compiler/ir/dialect/formula.h"
#include "compiler/kernel/cpu/product/block.h"
#include "compiler/schedule/cpu/group_dot.h"

namespace tegula::cpu {

class GroupSource {
public:
  /// For a vector of columns, a weight is `scale * (operand - zero()) + offset`.
  struct Factors {
    mlir::Value scale;
    /// Null if there is none.
    mlir::Value offset;
  };

  /// Takes its scratch, if the schedule unpacks strips.
  explicit GroupSource(ProductBlock &block);

  /// The operands that make up a group.
  int64_t operandCount() const { return operandCount_; }
  /// No operand is larger.
  int64_t largest() const { return std::max<int64_t>(codes_.largest, 1); }
  /// It is 0 where there are offsets.
  int64_t zero() const { return decoder_.offset ? 0 : zero_; }

  void startStrip(const Strip &strip, bool unpacks);
  bool isUnpacked() const { return isUnpacked_; }

  /// Each lane has the weights of one column for a few steps, one in each slot.
  mlir::Value operand(const Strip &strip, int64_t vector, Index group, int64_t number);
  Factors factors(const Strip &strip, int64_t vector, Index group);

private:
  mlir::Value decodeOperand(const Strip &strip, int64_t vector, Index group, int64_t number);
  Factors decodeFactors(const Strip &strip, int64_t vector, Index group);
  mlir::Value valueInDecoder(mlir::Value wanted, const Strip &strip, int64_t vector, Depth depth);
  formula::Term lookUp(formula::Term codes) const;
  /// `bits` in each slot of a lane.
  int32_t inEachSlot(int64_t bits) const;
  Index placeOf(int64_t vector, Index group, int64_t number, int64_t count) const;

  ProductBlock &block_;
  VectorBuilder &builder_;
  Decoder decoder_;
  WholeCodes codes_;
  int64_t slots_;
  int64_t operandCount_;
  /// What is taken off the codes for an instruction that has no unsigned ones.
  int64_t bias_ = 0;
  int64_t zero_ = 0;
  bool isUnpacked_ = false;
  Buffer operands_;
  Buffer factors_;
};

} // namespace tegula::cpu
