#include "compiler/import/stablehlo/lowering/rules.h"

#include "compiler/import/stablehlo/lowering/host_calls.h"
#include "compiler/import/stablehlo/lowering/translator.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

/// Two for each dimension, as in a list of paddings, at the highest rank.
constexpr int64_t kMostSizes = 2 * kHighestRank;

Sizes integersOf(const SourceOp &op, Value source, int64_t count) {
  Tensor tensor = op.translator.lookup(source);
  if (op.builder.hasFailed() || !op.requireKind(tensor, kInteger, "an operand of sizes"))
    return Sizes(std::max<int64_t>(count, 0), 1);

  Size length = product(tensor.shape);
  if (count >= 0)
    length = op.builder.unify(length, count, "the lengths of a list of sizes");
  if (!op.require(length.isConstant() && length.constant() <= kMostSizes,
                  "a list of sizes must have a short, static length"))
    return Sizes(std::max<int64_t>(count, 0), 1);

  Sizes integers;
  for (int64_t number = 0; number < length.constant(); ++number)
    integers.push_back(sizeAt(op.builder, tensor, number));
  return integers;
}

Shape sizesOf(const SourceOp &op, Value source, int64_t count) {
  Shape sizes = integersOf(op, source, count);
  for (Size size : sizes)
    op.builder.checkAtLeast(size, 0, "a size");
  return sizes;
}

} // namespace

bool SourceOp::requireKind(const Tensor &tensor, Kinds kinds, const Twine &what) const {
  if (hasKind(tensor.element, kinds))
    return !builder.hasFailed();
  return require(false, what + " cannot have elements of type " + spell(tensor.element));
}

bool SourceOp::requireRank(const Tensor &tensor, int64_t rank, const Twine &what) const {
  return require(tensor.rank() == rank,
                 "expected " + what + " of rank " + Twine(rank) + ", got " + Twine(tensor.rank()));
}

bool SourceOp::requireSameElement(const Tensor &left, const Tensor &right) const {
  if (left.element == right.element)
    return !builder.hasFailed();
  return require(false, "the operands' element types must agree, got " + spell(left.element) +
                            " and " + spell(right.element));
}

Shape SourceOp::commonShape(ArrayRef<Tensor> tensors) const {
  Shape shape = tensors.front().shape;
  for (const Tensor &tensor : tensors.drop_front())
    shape = builder.unify(shape, tensor.shape, "the operands");
  return shape;
}

Shape SourceOp::declaredShape(unsigned result) const {
  auto type = dyn_cast<RankedTensorType>(source->getResult(result).getType());
  if (type && type.hasStaticShape())
    return {type.getShape().begin(), type.getShape().end()};

  size_t shapeOperand = operands.size() + result;
  if (!require(shapeOperand < source->getNumOperands(), "the result must have a static shape"))
    return {};
  return sizesOf(*this, source->getOperand(shapeOperand), type ? type.getRank() : -1);
}

Sizes SourceOp::integersIn(unsigned operand, int64_t count) const {
  return integersOf(*this, source->getOperand(operand), count);
}

Shape SourceOp::sizesIn(unsigned operand, int64_t count) const {
  return sizesOf(*this, source->getOperand(operand), count);
}

Region *SourceOp::computation(unsigned number) const {
  if (number < source->getNumRegions())
    return &source->getRegion(number);

  auto names = dyn_cast_if_present<ArrayAttr>(attributes.get("called_computations"));
  Attribute name = names && number < names.size() ? names[number] : nullptr;
  if (auto symbol = dyn_cast_if_present<FlatSymbolRefAttr>(name))
    name = symbol.getAttr();
  auto text = dyn_cast_if_present<StringAttr>(name);
  func::FuncOp function = text ? translator.symbols().lookup<func::FuncOp>(text) : nullptr;
  if (!require(function && !function.isExternal(), "'called_computations' must name a function"))
    return nullptr;
  return &function.getBody();
}

const RuleTable &RuleTable::get() {
  static const RuleTable kTable = [] {
    RuleTable all;
    for (auto addFamily : {addElementwiseRules, addSpecialFunctionRules, addBroadcastingRules,
                           addBitcastRules,     addShapeRules,           addSlicingRules,
                           addPaddingRules,     addGatherScatterRules,   addContractionRules,
                           addConvolutionRules, addReductionRules,       addWindowRules,
                           addSortingRules,     addControlFlowRules,     addFourierRules,
                           addRandomRules,      addLayerRules,           addQuantizationRules,
                           addCollectiveRules,  addRaggedExchangeRules,  addLinearAlgebraRules,
                           addHostCallRules})
      addFamily(all);
    return all;
  }();
  return kTable;
}

void RuleTable::add(ArrayRef<Rule> rules) {
  for (const Rule &rule : rules)
    rules_.try_emplace(rule.name, rule);
}

const Rule *RuleTable::find(StringRef name) const {
  auto entry = rules_.find(name);
  return entry == rules_.end() ? nullptr : &entry->second;
}

std::string RuleTable::nameOf(Operation *op) {
  StringRef name = op->getName().getStringRef();
  if (name == "stablehlo.custom_call")
    if (auto target = op->getAttrOfType<StringAttr>("call_target_name"))
      return "@" + target.str();
  return name.str();
}

bool needsRule(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return !op->isRegistered() ||
         llvm::is_contained<StringRef>({"stablehlo", "chlo", "vhlo", "mhlo", "sdy"}, dialect);
}

} // namespace tegula::stablehlo
