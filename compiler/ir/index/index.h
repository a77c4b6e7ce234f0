// Symbolic index arithmetic.
//
// Fusing a reshape, a slice or a transpose into a kernel means composing their index maps, and the
// kernel is only fast if the composition simplifies: (row * 64 + column) / 64 must become `row`.
// That takes knowledge of ranges, and with dynamic shapes it takes products of unknowns, so MLIR's
// affine expressions do not serve.
//
// An Index is a polynomial with integer coefficients. Its unknowns, the atoms, are SSA values, loop
// variables, the lane number of a vector, and the quotients, remainders and minima that did not
// simplify away. Indices are interned, so equal forms compare equal by address. Simplification is
// sound but not complete: where it fails a kernel is slower, never wrong.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/SmallVector.h>
#include <mlir/IR/Value.h>

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace tegula {

class IndexSpace;
struct Atom;

/// A coefficient times a product of atoms, which are sorted by age.
struct Term {
  int64_t coefficient = 0;
  llvm::SmallVector<const Atom *, 2> atoms;
};

struct Polynomial {
  IndexSpace *space = nullptr;
  int64_t id = 0;
  llvm::SmallVector<Term, 2> terms;
};

class Index {
public:
  Index() = default;
  explicit Index(const Polynomial *polynomial) : polynomial_(polynomial) {}

  explicit operator bool() const { return polynomial_ != nullptr; }
  bool operator==(const Index &) const = default;
  /// An arbitrary but reproducible order, for use in keys.
  bool operator<(const Index &other) const { return id() < other.id(); }

  IndexSpace &space() const { return *polynomial_->space; }
  int64_t id() const { return polynomial_->id; }
  llvm::ArrayRef<Term> terms() const { return polynomial_->terms; }

  std::optional<int64_t> constant() const;
  bool is(int64_t number) const { return constant() == number; }
  /// Whether it differs between the lanes of a vector.
  bool isVarying() const;
  /// Whether it is free of quotients, remainders and minima.
  bool isPolynomial() const;
  /// False where that cannot be proved.
  bool isNonNegative() const;
  bool dependsOn(Index variable) const;
  /// How much it grows for each step of `variable`, or null if that is not always the same.
  Index strideAlong(Index variable) const;

private:
  const Polynomial *polynomial_ = nullptr;
};

struct Atom {
  enum class Kind : uint8_t {
    Variable,  ///< `value`, or a placeholder if that is null.
    Lane,      ///< The lane number.
    Bounded,   ///< `left`, known to lie in [0, right) wherever it is used.
    Quotient,  ///< floor(left / right).
    Remainder, ///< left - right * floor(left / right).
    Minimum,
  };

  Kind kind = Kind::Variable;
  int64_t id = 0;
  mlir::Value value;
  Index left;
  Index right;

  bool isVarying = false;
  bool isNonNegative = false;
  /// An inclusive bound in terms of unbounded atoms, or null. Only for non-negative atoms.
  Index maximum;
  /// The variables and lanes that it is made of, sorted by age.
  llvm::SmallVector<int64_t, 4> leaves;
};

/// An index into a tensor, a point in a loop nest, or the sizes of either.
using Position = llvm::SmallVector<Index, 4>;

/// Owns indices. Those of different spaces do not mix.
class IndexSpace {
public:
  IndexSpace() = default;
  IndexSpace(const IndexSpace &) = delete;
  IndexSpace &operator=(const IndexSpace &) = delete;

  Index constant(int64_t number);
  /// An SSA value of type index or vector of index. The first call for a value settles its sign.
  Index variable(mlir::Value value, bool isNonNegative = false);
  /// A new variable in [0, limit). Without a value it is a placeholder, for analysis.
  Index counter(Index limit, mlir::Value value = nullptr);
  Position counters(llvm::ArrayRef<Index> limits);
  Index lane(int64_t width);

  /// Interns the sum of `terms`.
  Index sum(llvm::SmallVector<Term> terms);
  /// Interns an atom of two operands without simplifying. Prefer the functions below.
  Index compound(Atom::Kind kind, Index left, Index right);

private:
  Index add(Atom atom);

  std::deque<Atom> atoms_;
  std::map<std::vector<int64_t>, Polynomial> polynomials_;
  std::map<std::tuple<Atom::Kind, int64_t, int64_t>, Index> compounds_;
  llvm::DenseMap<mlir::Value, Index> variables_;
  llvm::DenseMap<int64_t, Index> lanes_;
};

Index operator+(Index left, Index right);
Index operator-(Index left, Index right);
Index operator*(Index left, Index right);
Index operator+(Index left, int64_t right);
Index operator-(Index left, int64_t right);
Index operator*(Index left, int64_t right);

/// The least bound that can be proved, in terms of unbounded atoms. It may be `index` itself.
Index upperBound(Index index);

/// Divisors are positive wherever the result is used.
Index floorDiv(Index dividend, Index divisor);
Index floorDiv(Index dividend, int64_t divisor);
Index ceilDiv(Index dividend, int64_t divisor);
Index mod(Index dividend, Index divisor);
Index mod(Index dividend, int64_t divisor);
Index min(Index left, Index right);
Index min(Index left, int64_t right);
Index max(Index left, int64_t right);

/// Both are products of sizes. Null unless the one provably divides the other.
Index exactQuotient(Index dividend, Index divisor);

/// `index`, with the promise that it lies in [0, limit) in every lane that is not masked off.
Index bounded(Index index, Index limit);
/// Takes those promises off the varying parts of `index`, which shows how it depends on the lane.
Index exposeLanes(Index index);

bool dependsOnAny(llvm::ArrayRef<Index> indices, llvm::ArrayRef<Index> variables);

Index product(IndexSpace &space, llvm::ArrayRef<Index> factors);
/// The row-major offset of `position` among `sizes`, and its inverse.
Index linearize(IndexSpace &space, llvm::ArrayRef<Index> position, llvm::ArrayRef<Index> sizes);
Position delinearize(Index offset, llvm::ArrayRef<Index> sizes);

/// Replaces each of the placeholders `from` by its partner in `to`, and simplifies again.
Position substitute(llvm::ArrayRef<Index> indices, llvm::ArrayRef<Index> from,
                    llvm::ArrayRef<Index> to);

} // namespace tegula
