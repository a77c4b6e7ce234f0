// What a rule sees of a node, and the table of rules.
//
// A rule builds the outputs of one operator from its inputs and attributes, which nothing has
// verified. Its signature has the inputs' numbers, types and ranks checked before it runs. An
// attribute that it did not ask for is an error afterwards, so no option is ever ignored in
// silence.
//
// To support an operator, write its rule in the file of its family and add it to that file's table.
#pragma once

#include "compiler/import/onnx/lowering/data.h"

#include <llvm/ADT/SmallPtrSet.h>
#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/SymbolTable.h>

#include <optional>

namespace tegula::onnx {

using namespace building;

class Node;
class Translator;

struct Rule {
  /// With its domain, unless that is the default one.
  llvm::StringRef name;
  /// A token for each input, such as `F3+?`. Its letter says which elements it may have: Any,
  /// Number, Float, Integer, Boolean, or X for the last two. Inputs with capitals share one type. A
  /// digit is the rank, or with `+` the lowest rank. Then `?` makes it optional, and `*` repeats
  /// it. An input that need be no tensor is `s` for a sequence, or `d` for any datum.
  llvm::StringRef signature;
  /// May return anything once the builder has failed, and need not make outputs that are not
  /// wanted.
  Tensors (*lower)(Node &);
  /// For an operator that works on each element alone.
  Scalar (*formula)(Node &, Elements) = nullptr;
  /// Instead of `lower`, for an operator whose outputs need be no tensors.
  Data (*lowerData)(Node &) = nullptr;
};

constexpr Rule dataRule(llvm::StringRef name, llvm::StringRef signature, Data (*lower)(Node &)) {
  return {name, signature, nullptr, nullptr, lower};
}

class Node {
public:
  Node(Translator &translator, const Rule &rule, mlir::Operation *op, Data data);

  /// Checks the inputs, applies the rule and checks that it knew every attribute.
  Data lower();
  /// For an operator that has another inside: applies the rule of that name to `arguments`, with
  /// this node's attributes. Gives nothing after a failure.
  Tensors lowerAs(llvm::StringRef name, const Tensors &arguments);
  /// The same with the given attributes instead.
  Tensors lowerAs(llvm::StringRef name, const Tensors &arguments,
                  llvm::ArrayRef<mlir::NamedAttribute> attributes);

  bool require(bool condition, const llvm::Twine &message) const {
    return builder.require(condition, message);
  }
  bool hasFailed() const { return builder.hasFailed(); }
  int64_t opset() const;

  bool has(size_t input) const { return input < inputs.size() && inputs[input].value; }
  const Tensor &operator[](size_t input) const { return has(input) ? inputs[input] : absent_; }
  Datum datum(size_t input) const { return input < data.size() ? data[input] : Datum(); }
  /// For an input that the signature calls a sequence.
  const Sequence &sequence(size_t input) const { return *data[input].sequence; }
  size_t outputCount() const;
  bool wants(size_t output) const;

  /// An input that has one element, with rank 0.
  Tensor scalar(size_t input);
  /// The elements of an input of integers, as well known as they can be before the program runs.
  /// There must be `count`, unless that is negative. An absent input has none.
  Sizes integersIn(size_t input, int64_t count = -1);
  Size integerIn(size_t input) { return integersIn(input, 1)[0]; }
  /// The same, checked not to be negative.
  Shape sizesIn(size_t input, int64_t count = -1);
  /// A list that is an attribute in older opsets, and an input in newer ones.
  Sizes integersIn(size_t input, llvm::StringRef attribute);

  /// Null if absent. Of the others, one that is absent and has no fallback is an error.
  mlir::Attribute get(llvm::StringRef name);
  int64_t integer(llvm::StringRef name, std::optional<int64_t> fallback = std::nullopt);
  /// From 1 up to 2^31.
  int64_t positive(llvm::StringRef name, std::optional<int64_t> fallback = std::nullopt);
  bool flag(llvm::StringRef name, bool fallback = false) { return integer(name, fallback) != 0; }
  double number(llvm::StringRef name, double fallback);
  llvm::StringRef string(llvm::StringRef name, llvm::StringRef fallback = "");
  /// The first option is the fallback.
  llvm::StringRef choice(llvm::StringRef name, llvm::ArrayRef<llvm::StringRef> options);
  /// Empty if absent, like the next two.
  Dimensions integers(llvm::StringRef name);
  llvm::ArrayRef<float> numbers(llvm::StringRef name);
  llvm::SmallVector<llvm::StringRef> strings(llvm::StringRef name);
  /// Exactly `count` integers, or none and then `fallback` for each.
  Sizes integers(llvm::StringRef name, int64_t count, int64_t fallback);
  /// Zero counts as absent.
  mlir::Type elementType(llvm::StringRef name, mlir::Type fallback = nullptr);
  /// Applies a graph attribute to its arguments, at the insertion point.
  Tensors call(llvm::StringRef name, llvm::ArrayRef<Tensor> arguments);
  Data callOnData(llvm::StringRef name, const Data &arguments);
  /// The type that a graph attribute declares for an output. Null unless that is a ranked tensor.
  mlir::RankedTensorType declaredOutput(llvm::StringRef name, size_t output);
  /// Those of the module, for a rule that has state.
  mlir::SymbolTable &symbols() const;

  /// A negative axis counts from the end. Check for a failure before using one of a rank 0.
  int64_t axis(llvm::StringRef name, int64_t rank, std::optional<int64_t> fallback = std::nullopt);
  Dimensions axes(llvm::ArrayRef<int64_t> given, int64_t rank);
  /// The same for axes that only the running program may know.
  Sizes axes(llvm::ArrayRef<Size> given, int64_t rank);

  GraphBuilder &builder;
  const Rule &rule;
  const Data data;
  /// An input that is absent, or is no tensor, has a null value here.
  const Tensors inputs;

private:
  template <typename Kind>
  Kind get(llvm::StringRef name, llvm::StringRef kind, bool isRequired = false);
  mlir::Region *graph(llvm::StringRef name);
  void checkInputs();
  void checkInput(size_t number, llvm::StringRef token, mlir::Type &shared);

  Translator &translator_;
  mlir::Operation *op_;
  mlir::DictionaryAttr attributes_;
  Tensor absent_;
  llvm::SmallPtrSet<const char *, 8> asked_;
};

using Rules = std::initializer_list<Rule>;

// The families, each in the file of its name.
extern const Rules kAttentionRules;
extern const Rules kBlockQuantizationRules;
extern const Rules kCastRules;
extern const Rules kContainerRules;
extern const Rules kControlFlowRules;
extern const Rules kConvolutionRules;
extern const Rules kElementwiseRules;
extern const Rules kExpertRules;
extern const Rules kGroupedAttentionRules;
extern const Rules kIndexingRules;
extern const Rules kMicrosoftAttentionRules;
extern const Rules kMicrosoftRules;
extern const Rules kNormalizationRules;
extern const Rules kProductRules;
extern const Rules kQLinearRules;
extern const Rules kQuantizationRules;
extern const Rules kRandomRules;
extern const Rules kRecurrentRules;
extern const Rules kReductionRules;
extern const Rules kResizeRules;
extern const Rules kSamplingRules;
extern const Rules kSelectionRules;
extern const Rules kShapeRules;
extern const Rules kSignalRules;
extern const Rules kSlicingRules;

/// Null if no operator has that name.
const Rule *findRule(llvm::StringRef name);

} // namespace tegula::onnx
