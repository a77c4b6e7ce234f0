#include "compiler/import/onnx/lowering/translator.h"

#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/ir/verify/forms.h"

#include <llvm/ADT/StringMap.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::onnx {
namespace {

/// A loop's body may be translated twice, so nested loops multiply the work.
constexpr int64_t kMostNodes = 2'000'000;

const Rule *ruleOf(Operation *op) {
  return findRule(op->getName().getStringRef().drop_front(kOpPrefix.size()));
}

bool isNode(Operation *op) {
  StringRef name = op->getName().getStringRef();
  return name.starts_with(kOpPrefix) && name != kAbsentOp && name != kYieldOp;
}

std::string unsupportedName(Operation *op) {
  StringRef name = op->getName().getStringRef();
  return isNode(op) && !ruleOf(op) ? "op " + name.drop_front(kOpPrefix.size()).str() : "";
}

bool requireCanExist(GraphBuilder &builder, Type type) {
  auto tensor = cast<RankedTensorType>(type);
  auto isNegative = [](int64_t size) { return size < 0 && ShapedType::isStatic(size); };
  if (llvm::any_of(tensor.getShape(), isNegative) ||
      (tensor.hasStaticShape() && !staticSizeBytes(tensor)))
    return builder.require(false, "a " + spell(type) + " cannot exist");
  return builder.require(tensor.getRank() <= kHighestRank, "rank " + Twine(tensor.getRank()) +
                                                               " is above the limit of " +
                                                               Twine(kHighestRank));
}

std::string nameIn(DictionaryAttr attributes) {
  auto name = attributes ? attributes.getAs<StringAttr>(kNameAttr) : nullptr;
  return "'" + (name ? name.str() : "") + "'";
}

/// Exporters write these for a size that they know nothing about.
bool isPlaceholder(StringRef name) {
  return llvm::is_contained<StringRef>({"", "?", "*", "None", "-1"}, name);
}

} // namespace

const Rule *findRule(StringRef name) {
  static const llvm::StringMap<const Rule *> kRules = [] {
    llvm::StringMap<const Rule *> rules;
    for (Rules family :
         {kAttentionRules,    kBlockQuantizationRules, kCastRules,      kControlFlowRules,
          kConvolutionRules,  kElementwiseRules,       kIndexingRules,  kMicrosoftAttentionRules,
          kMicrosoftRules,    kNormalizationRules,     kProductRules,   kQLinearRules,
          kQuantizationRules, kRecurrentRules,         kReductionRules, kResizeRules,
          kSamplingRules,     kSelectionRules,         kShapeRules,     kSignalRules,
          kSlicingRules})
      for (const Rule &rule : family)
        rules[rule.name] = &rule;
    return rules;
  }();
  return kRules.lookup(name);
}

LogicalResult Translator::translate(func::FuncOp function, ArrayAttr dimensionNames) {
  Region body;
  Block &block = body.emplaceBlock();
  Tensors results;
  builder_.setSubject("inputs");
  builder_.inBlock(block, [&] {
    Tensors arguments = addArguments(function, block);
    unifyNamedSizes(function, arguments, dimensionNames);
    results = inlineGraph(function.getBody(), arguments);

    builder_.setSubject("outputs");
    builder_.require(results.size() == function.getNumResults(), "expected one for each result");
    for (auto [number, result] : llvm::enumerate(results)) {
      if (builder_.hasFailed())
        return;
      Type declared = getElementTypeOrSelf(function.getResultTypes()[number]);
      builder_.require(result.element == declared, nameIn(function.getResultAttrDict(number)) +
                                                       " is declared as " + spell(declared) +
                                                       ", but is " + spell(result.element));
    }
    func::ReturnOp::create(builder_, valuesOf(results));
  });
  if (builder_.hasFailed())
    return failure();

  function.getBody().takeBody(body);
  function.setType(
      builder_.getFunctionType(block.getArgumentTypes(), block.getTerminator()->getOperandTypes()));
  for (auto [number, result] : llvm::enumerate(results)) {
    Type seen = cast<RankedTensorType>(result.value.getType()).clone(result.element);
    function.setResultAttr(number, kCallerTypeAttr, TypeAttr::get(seen));
  }
  removeUnusedOps(block);
  return success();
}

Tensors Translator::addArguments(func::FuncOp function, Block &block) {
  Tensors arguments;
  for (BlockArgument source : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(source.getType());
    if (!builder_.require(type && type.getElementType().isIntOrFloat(),
                          nameIn(function.getArgAttrDict(source.getArgNumber())) +
                              " has no shape; give it one with --input-shape") ||
        !requireCanExist(builder_, type))
      return {};
    Type element = type.getElementType();
    Value argument = block.addArgument(type.clone(storageType(element)), source.getLoc());
    arguments.push_back(tensorOf(builder_, argument, element));
  }
  return arguments;
}

void Translator::unifyNamedSizes(func::FuncOp function, ArrayRef<Tensor> arguments,
                                 ArrayAttr dimensionNames) {
  llvm::StringMap<std::pair<Size, std::string>> firstUses;
  for (auto [number, argument, list] :
       llvm::zip(llvm::seq(function.getNumArguments()), arguments, dimensionNames)) {
    std::string owner = nameIn(function.getArgAttrDict(number));
    auto names = dyn_cast<ArrayAttr>(list);
    for (auto [size, attribute] :
         llvm::zip(argument.shape, names ? names.getValue() : ArrayRef<Attribute>())) {
      auto name = dyn_cast<StringAttr>(attribute);
      if (!name || isPlaceholder(name))
        continue;
      const auto &[firstSize, firstOwner] = firstUses.try_emplace(name, size, owner).first->second;
      builder_.unify(firstSize, size, "'" + name.strref() + "' of " + firstOwner + " and " + owner);
    }
  }
}

Tensors Translator::inlineGraph(Region &graph, ArrayRef<Tensor> arguments) {
  if (!builder_.require(graph.hasOneBlock() && !graph.front().empty(), "a graph has no outputs") ||
      !builder_.require(graph.getNumArguments() == arguments.size(),
                        "expected a graph of " + Twine(arguments.size()) + " inputs, got " +
                            Twine(graph.getNumArguments())))
    return {};
  for (auto [source, argument] : llvm::zip(graph.getArguments(), arguments))
    lowered_[source] = argument;

  Location location = builder_.getLoc();
  StringRef subject = builder_.subject();
  for (Operation &op : llvm::drop_end(graph.front()))
    if (!builder_.hasFailed())
      translateOp(&op);
  builder_.setLoc(location);
  builder_.setSubject(subject);

  Tensors outputs = builder_.hasFailed() ? Tensors() : lookup(graph.front().back().getOperands());
  for (const Tensor &output : outputs)
    builder_.require(output.value != nullptr, "an output of a graph is absent");
  return builder_.hasFailed() ? Tensors() : outputs;
}

void Translator::translateOp(Operation *op) {
  // Fixing an argument's shape leaves a reshape to its old type, which the rules do better without.
  if (auto reshape = dyn_cast<tg::ReshapeOp>(op)) {
    Tensor argument = lowered_.lookup(reshape.getSource());
    lowered_[reshape] = argument;
  }
  if (!isNode(op))
    return;

  const Rule &rule = *ruleOf(op);
  builder_.setLoc(op->getLoc());
  builder_.setSubject(rule.name);
  builder_.require(++nodeCount_ <= kMostNodes, "the model's loops are nested too deeply");
  Tensors outputs = Node(*this, rule, op, lookup(op->getOperands())).lower();

  for (OpResult result : op->getResults()) {
    size_t number = result.getResultNumber();
    if (result.use_empty() ||
        !builder_.require(number < outputs.size() && outputs[number].value,
                          "output " + Twine(number) + " is not supported") ||
        !requireCanExist(builder_, outputs[number].value.getType()))
      continue;
    lowered_[result] = outputs[number];
  }
}

/// Sizes that were found equal since a tensor was made become one value in it too.
Tensors Translator::lookup(ValueRange sources) {
  Tensors tensors;
  for (Value source : sources) {
    Tensor tensor = lowered_.lookup(source);
    Shape shape = tensor.shape;
    for (Size &size : shape)
      size = builder_.resolve(size);
    tensors.push_back(tensor.value ? reshape(builder_, tensor, shape) : tensor);
  }
  return tensors;
}

LogicalResult lowerToGraph(ModuleOp module) {
  auto names = module->getAttrOfType<ArrayAttr>(kDimensionNamesAttr);
  if (!names)
    return badInput(module.getLoc()) << "expected a list as " << kDimensionNamesAttr;
  if (failed(reportUnsupported(module, unsupportedName)))
    return failure();
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(Translator(function.getLoc()).translate(function, names)))
      return failure();
  return success();
}

} // namespace tegula::onnx
