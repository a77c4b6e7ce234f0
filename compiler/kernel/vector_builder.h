// Builds the loops and memory accesses of a kernel.
//
// A value is either *uniform*, a scalar that stands for all lanes, or *varying*, a vector. Work
// stays scalar for as long as it can. Addresses are symbolic indices, so the builder sees how one
// depends on the lane, and picks a scalar, contiguous, strided or gathering access by itself.
//
// The builder has a current mask. Accesses touch only the lanes that are on, and at least one
// always is, so a uniform access needs no mask.
#pragma once

#include "compiler/ir/index/index.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/IRMapping.h>

#include <vector>

namespace tegula {

using Values = llvm::SmallVector<mlir::Value>;

/// A flat array of `element`. The type of the memref's elements is `memoryType(element)`.
struct Buffer {
  mlir::Value memref;
  mlir::Type element;
};

/// A complex number is an integer of twice the width, with the real part in its lower half.
mlir::Type registerType(mlir::Type element);
/// As `registerType`, but narrow floats are integers, and nothing is less than a byte.
mlir::Type memoryType(mlir::Type element);

/// For complex numbers in registers, scalars or vectors. `part` is the type of a number's two
/// floats.
mlir::Value realPart(mlir::ImplicitLocOpBuilder &builder, mlir::Value packed, mlir::Type part);
mlir::Value imaginaryPart(mlir::ImplicitLocOpBuilder &builder, mlir::Value packed, mlir::Type part);
mlir::Value packComplex(mlir::ImplicitLocOpBuilder &builder, mlir::Value real,
                        mlir::Value imaginary);

class VectorBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using Values = tegula::Values;
  using LoopBody = llvm::function_ref<Values(Index, mlir::ValueRange carried)>;
  /// `copy` tells which of the unrolled copies of the body this is.
  using VectorBody = llvm::function_ref<void(Index, int64_t copy, Values &carried)>;

  /// A stretch of code whose values cannot be used after it, because it has a block or a mask of
  /// its own. Caches remember `currentScope`, and ask `isOpen` before they reuse a value.
  class Scope {
  public:
    /// Turns off the lanes that are off in `mask`, if there is one.
    explicit Scope(VectorBuilder &builder, mlir::Value mask = nullptr);
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    VectorBuilder &builder_;
    size_t outerScope_;
    mlir::Value outerMask_;
  };

  /// Turns all lanes on, for accesses to memory that has room for them.
  class Unmasked : Scope {
  public:
    explicit Unmasked(VectorBuilder &builder) : Scope(builder) { builder.mask_ = nullptr; }
  };

  /// Turns each of the first `lanes` lanes into `copies` neighbours, which are on if it was.
  class Widened : Scope {
  public:
    Widened(VectorBuilder &builder, int64_t lanes, int64_t copies);
    Widened(const Widened &) = delete;
    Widened &operator=(const Widened &) = delete;
    ~Widened() { widened_.width_ = outerWidth_; }

  private:
    VectorBuilder &widened_;
    int64_t outerWidth_;
  };

  /// The variables of indices go through `variables`, where they are in it.
  VectorBuilder(mlir::Location location, IndexSpace &space, const mlir::IRMapping &variables);

  IndexSpace &space() const { return space_; }
  const mlir::IRMapping &variables() const { return variables_; }
  size_t currentScope() const { return scope_; }
  bool isOpen(size_t scope) const { return isOpen_[scope]; }

  /// The number of lanes. With one, everything is uniform.
  int64_t width() const { return width_; }
  void setWidth(int64_t width) { width_ = width; }
  /// Whether a strided access is a scalar one for each lane, or else a gather or a scatter.
  void setUnrollsLanes(bool unrolls) { unrollsLanes_ = unrolls; }
  Index lane() const { return space_.lane(width_); }
  /// Null if all lanes are on.
  mlir::Value mask() const { return mask_; }
  mlir::Value firstLanes(Index count);

  mlir::Value valueOf(Index index);
  Index indexOf(mlir::Value value);
  mlir::Value isLess(Index left, Index right);
  mlir::VectorType vectorOf(mlir::Type scalar) const;
  mlir::Value zero(mlir::Type type);
  /// A uniform value as a vector. With a width of one it stays a scalar.
  mlir::Value spread(mlir::Value value);
  /// A copy of the elementwise `op` on `operands`, which is varying if any of them is.
  Values apply(mlir::Operation *op, mlir::ValueRange operands);

  /// Takes `width()` values. Lane j of result i is lane i of value j.
  Values transpose(mlir::ValueRange square);
  /// Takes `width()` values. Lane i of the result is the sum of the lanes of value i.
  mlir::Value sumLanes(mlir::ValueRange square);

  /// Offsets count elements. Where lanes store to one offset, the last one wins.
  mlir::Value load(Buffer buffer, Index offset);
  void store(Buffer buffer, Index offset, mlir::Value value);
  void prefetch(Buffer buffer, Index offset);

  /// Runs `body` for each index in [0, count). A count of 0 or 1 makes no loop.
  Values loop(Index count, mlir::ValueRange initial, LoopBody body);
  void loop(Index count, llvm::function_ref<void(Index)> body);
  /// Runs `body` if `count` is not zero.
  Values whenAny(Index count, mlir::ValueRange otherwise, llvm::function_ref<Values()> body);
  /// An `scf.if`. A result is varying if either side makes it so.
  Values branch(mlir::Value condition, llvm::function_ref<Values()> thenBody,
                llvm::function_ref<Values()> elseBody);
  void when(mlir::Value condition, llvm::function_ref<void()> body);

  /// A stretch of a dimension. It starts at a multiple of the width, and ends at one or at `size`.
  struct Span {
    Index begin;
    Index count;
    Index size;
  };
  /// Runs `body` for each vector of indices in `span`, the last one under a mask.
  Values vectorLoop(Span span, int64_t copies, mlir::ValueRange initial, VectorBody body);
  void vectorLoop(Span span, llvm::function_ref<void(Index)> body);

private:
  /// How an offset depends on the lane: `base + lane * stride`. Both are null if it is not so.
  struct LaneSplit {
    Index base;
    Index stride;
  };

  std::pair<mlir::Value, mlir::Value> swapBlocks(mlir::Value first, mlir::Value second,
                                                 int64_t block);
  LaneSplit splitLanes(Index offset);
  mlir::Value valueOf(const Term &term);
  mlir::Value valueOf(const Atom &atom);
  mlir::Value divide(const Atom &atom);
  template <typename Op>
  mlir::Value binary(mlir::Value left, mlir::Value right);
  mlir::Value activeLanes();
  mlir::Value loadBits(mlir::Value memref, Index offset);
  void storeBits(mlir::Value memref, Index offset, mlir::Value bits);

  struct CachedValue {
    mlir::Value value;
    size_t scope = 0;
  };

  IndexSpace &space_;
  const mlir::IRMapping &variables_;
  int64_t width_ = 1;
  bool unrollsLanes_ = true;
  mlir::Value mask_;
  size_t scope_ = 0;
  std::vector<bool> isOpen_{true};
  llvm::DenseMap<const Atom *, CachedValue> atomValues_;
};

inline bool isVarying(mlir::Value value) {
  return mlir::isa<mlir::VectorType>(value.getType());
}

/// `scalar`, as a vector if `value` is one.
inline mlir::Type shapedLike(mlir::Value value, mlir::Type scalar) {
  auto vector = mlir::dyn_cast<mlir::VectorType>(value.getType());
  return vector ? vector.clone(scalar) : scalar;
}

} // namespace tegula
