// Which dimensions of which tensors are cut alike.
//
// If the rows of a product's left side are cut, a process can compute its rows of the result from
// its own shard. Those two dimensions are one *factor* of the op. The depth is a factor too, which
// no result has: where it is cut, the processes hold addends. A *link* has the factors of an op, or
// of a value that control flow carries, and the cut chosen for each. A dimension that is in no
// factor, like all of an op that has no link, is whole.
#pragma once

#include "compiler/import/stablehlo/sharding/annotations.h"

namespace tegula::stablehlo {

constexpr int kNoFactor = -1;

/// The number of elements of a tensor, for weighing one exchange against another.
double likelyCountOf(mlir::Value value);

struct Link {
  struct Factor {
    Cut cut;
    /// The parts must divide this. 0 if all of its sizes are dynamic.
    int64_t size = 0;
    bool isFixed = false;
    bool isReduced = false;
    /// Whether something that is computed from it needs all of it.
    bool isWantedWhole = false;
  };

  /// A tensor that the link reads through `use`, or else defines.
  struct Member {
    mlir::Value value;
    mlir::OpOperand *use = nullptr;
    llvm::SmallVector<int> factors;
  };

  struct Dimension {
    size_t member;
    int64_t number;
  };

  /// The operands of the op, and then its results, with no factors yet.
  static Link of(mlir::Operation *op);
  void addUse(mlir::OpOperand &use);
  void addDefinition(mlir::Value value);

  /// Makes one factor of the dimensions. Ops are not yet verified, so one that does not exist or
  /// has a factor only makes the link invalid.
  void tie(llvm::ArrayRef<Dimension> dimensions, bool isReduced = false);
  /// Ties the dimensions of one number, for each that `isTied`, in all members but the scalars.
  void tieAlike(llvm::function_ref<bool(int64_t)> isTied = nullptr);

  /// What the member is given as, or is defined as.
  Distribution distributionOf(const Member &member) const;

  llvm::SmallVector<Factor, 0> factors;
  llvm::SmallVector<Member, 0> members;
  /// How the addends of reduced factors combine.
  llvm::StringRef combiner = kSum;
  bool isValid = true;
};

/// The links of one function.
class Links {
public:
  Links(mlir::func::FuncOp function, const Annotations &annotations);

  struct Place {
    Link *link = nullptr;
    const Link::Member *member = nullptr;

    /// Null for a dimension that is in none.
    Link::Factor *factorOf(int64_t dimension) const;
  };

  /// With no link, if the tensor is whole there.
  Place placeOf(mlir::Value value) const { return definitions_.lookup(value); }
  Place placeOf(mlir::OpOperand &use) const { return uses_.lookup(&use); }

  /// In the order of the program.
  llvm::MutableArrayRef<Link> all() { return links_; }

private:
  void add(Link link);
  void addStated(Link link, const StatedSharding &sharding);
  void addAnnotation(mlir::Operation *op, const Annotation &annotation);
  void addCarried(mlir::Operation *op);

  std::vector<Link> links_;
  llvm::DenseMap<mlir::Value, Place> definitions_;
  llvm::DenseMap<mlir::OpOperand *, Place> uses_;
};

} // namespace tegula::stablehlo
