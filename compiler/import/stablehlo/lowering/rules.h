// The table that says how each op is lowered.
//
// A rule checks one op and builds its results from its operands. It works out the results' shapes
// itself; the translator then holds them against the types that the program declares. To support a
// new op, write its rule in the file of its family and add it to that family's list.
#pragma once

#include "compiler/import/builder/operations.h"
#include "compiler/import/stablehlo/lowering/attributes.h"

#include <llvm/ADT/StringMap.h>

#include <functional>

namespace tegula::stablehlo {

class Translator;

/// An op of the program, with its operands already lowered.
struct SourceOp {
  GraphBuilder &builder;
  Translator &translator;
  mlir::Operation *source;
  Attributes attributes;
  Tensors operands;
  llvm::SmallVector<mlir::Type> resultElements;

  bool require(bool condition, const llvm::Twine &message) const {
    return builder.require(condition, message);
  }
  bool requireKind(const Tensor &tensor, Kinds kinds, const llvm::Twine &what) const;
  bool requireRank(const Tensor &tensor, int64_t rank, const llvm::Twine &what) const;
  bool requireSameElement(const Tensor &left, const Tensor &right) const;
  /// The shape that all of the tensors must have.
  Shape commonShape(llvm::ArrayRef<Tensor> tensors) const;

  /// The shape that the op is declared to give: static, or in a custom call's shape operand.
  Shape declaredShape(unsigned result = 0) const;
  /// The elements of an operand that holds sizes, in row-major order. There must be `count`, unless
  /// that is negative.
  Sizes integersIn(unsigned operand, int64_t count = -1) const;
  /// The same, checked not to be negative.
  Shape sizesIn(unsigned operand, int64_t count = -1) const;

  /// The op's region, or for a custom call the body of the function that it names. Null after an
  /// error.
  mlir::Region *computation(unsigned number = 0) const;
};

/// An op that works on each element alone, applied to one element of each operand.
struct ScalarOp {
  GraphBuilder &builder;
  Attributes attributes;
  llvm::ArrayRef<Scalar> operands;
  mlir::Type resultElement;

  Scalar operator[](size_t number) const { return operands[number]; }
};

/// How many operands, results or regions an op may have.
struct Count {
  Count(unsigned exactly) : least(exactly), most(exactly) {} // NOLINT(google-explicit-constructor)
  Count(unsigned least, unsigned most) : least(least), most(most) {}
  unsigned least;
  unsigned most;
};

inline Count atLeast(unsigned least) {
  return {least, ~0U};
}

/// What an op does with quantized tensors.
enum class Quantized : uint8_t {
  /// It sees the real numbers that they stand for, and its results are quantized again.
  Computes,
  /// It only moves elements, so it sees the stored integers if all have one scale and zero point.
  Moves,
  /// It always sees them as they are.
  Keeps,
};
using enum Quantized;

struct Rule {
  /// The name of an op, or `@` and the target of a custom call.
  std::string name;
  /// May return anything once the builder has failed.
  std::function<Tensors(const SourceOp &)> lower;
  Count operands = 1;
  Quantized quantized = Quantized::Computes;
  Count results = 1;
  Count regions = 0;
  /// For an op that may also appear in a combiner or a comparator.
  std::function<Scalar(const ScalarOp &)> lowerScalar = nullptr;
};

class RuleTable {
public:
  /// The rules of all families.
  static const RuleTable &get();

  void add(llvm::ArrayRef<Rule> rules);
  const Rule *find(llvm::StringRef name) const;
  const Rule *find(mlir::Operation *op) const { return find(nameOf(op)); }
  auto names() const { return rules_.keys(); }
  /// The name under which the op's rule is kept.
  static std::string nameOf(mlir::Operation *op);

private:
  llvm::StringMap<Rule> rules_;
};

/// Whether the op is one of those that rules replace, as opposed to one of upstream's.
bool needsRule(mlir::Operation *op);

/// The rule for an op whose `arity` operands have one shape and one type, of one of `kinds`.
Rule elementwiseRule(std::string name, unsigned arity, Kinds kinds,
                     std::function<Scalar(const ScalarOp &)> lower);

// The families, each in the file of its name.
void addElementwiseRules(RuleTable &table);
void addSpecialFunctionRules(RuleTable &table);
void addBroadcastingRules(RuleTable &table);
void addBitcastRules(RuleTable &table);
void addShapeRules(RuleTable &table);
void addSlicingRules(RuleTable &table);
void addPaddingRules(RuleTable &table);
void addGatherScatterRules(RuleTable &table);
void addContractionRules(RuleTable &table);
void addConvolutionRules(RuleTable &table);
void addReductionRules(RuleTable &table);
void addWindowRules(RuleTable &table);
void addSortingRules(RuleTable &table);
void addControlFlowRules(RuleTable &table);
void addFourierRules(RuleTable &table);
void addRandomRules(RuleTable &table);
void addLayerRules(RuleTable &table);
void addLinearAlgebraRules(RuleTable &table);
void addQuantizationRules(RuleTable &table);
void addCollectiveRules(RuleTable &table);
void addRaggedExchangeRules(RuleTable &table);

} // namespace tegula::stablehlo
