#include "compiler/import/stablehlo/lowering/scalar_region.h"

#include "compiler/import/stablehlo/lowering/quantization.h"
#include "compiler/import/stablehlo/lowering/translator.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Type realElementOf(Type type) {
  return expressedType(elementOf(type));
}

Types realElementsOf(TypeRange types) {
  return llvm::map_to_vector(types, realElementOf);
}

class ScalarTranslator {
public:
  explicit ScalarTranslator(Translator &translator)
      : translator_(translator), builder_(translator.builder()) {}

  Scalars apply(Region &region, ArrayRef<Scalar> arguments, ArrayRef<Type> types) {
    Location location = builder_.getLoc();
    StringRef subject = builder_.subject();
    Scalars results = run(region, arguments);
    builder_.setLoc(location);
    builder_.setSubject(subject);

    builder_.require(results.size() == types.size(), "expected the region to return " +
                                                         Twine(types.size()) + " values, got " +
                                                         Twine(results.size()));
    for (auto [result, type] : llvm::zip(results, types))
      requireType(result, type, "a value that the region returns");
    if (builder_.hasFailed())
      return llvm::map_to_vector<4>(types, [&](Type type) { return builder_.constant(type, 0); });
    return results;
  }

private:
  Scalars run(Region &region, ArrayRef<Scalar> arguments) {
    if (!requireBody(builder_, region, arguments.size()))
      return {};
    Block &block = region.front();
    for (auto [argument, scalar] : llvm::zip(block.getArguments(), arguments))
      if (requireSingleElement(argument.getType()))
        scalars_[argument] = convert(scalar, realElementOf(argument.getType()));

    for (Operation &op : llvm::drop_end(block))
      if (!builder_.hasFailed())
        translateOp(&op);
    return operandsOf(&block.back());
  }

  void translateOp(Operation *op) {
    focusOn(builder_, op);
    Scalars operands = operandsOf(op);
    for (Type type : op->getResultTypes())
      requireSingleElement(type);
    if (builder_.hasFailed())
      return;

    Scalars results = lower(op, operands);
    if (!builder_.require(results.size() == op->getNumResults(), "wrong number of results"))
      return;
    for (auto [result, scalar] : llvm::zip(op->getResults(), results))
      if (requireType(scalar, realElementOf(result.getType()), "the result"))
        scalars_[result] = dequantize(quantize(scalar, elementOf(result.getType())));
  }

  Scalars lower(Operation *op, ArrayRef<Scalar> operands) {
    const Rule *rule = RuleTable::get().find(op);
    if (rule && !requireCounts(builder_, *rule, op, operands.size()))
      return {};
    if (rule && rule->lowerScalar)
      return {rule->lowerScalar({builder_,
                                 {builder_, op->getAttrDictionary()},
                                 operands,
                                 realElementOf(op->getResult(0).getType())})};

    StringRef name = op->getName().getStringRef();
    if (name == "stablehlo.constant" || name == "chlo.constant")
      return lowerConstant(op);
    if (name == "stablehlo.if" || name == "stablehlo.case")
      return lowerBranches(op, operands[0], 0);
    if (name == "stablehlo.while")
      return lowerWhile(op, operands);
    builder_.require(false, "this op is not supported in a combiner or a comparator");
    return {};
  }

  Scalars lowerConstant(Operation *op) {
    Type element = elementOf(op->getResult(0).getType());
    auto value = op->getAttrOfType<DenseElementsAttr>("value");
    if (!builder_.require(value && value.size() == 1 &&
                              storageType(value.getElementType()) == storageType(element),
                          "the value does not have the result's type"))
      return {};
    return {dequantize(scalarConstant(builder_, value, element))};
  }

  Scalars lowerBranches(Operation *op, Scalar selector, unsigned first) {
    Types types = realElementsOf(op->getResultTypes());
    auto takeFirst = [&] { return apply(op->getRegion(first), {}, types); };
    if (first + 1 == op->getNumRegions() ||
        !builder_.require(selector.is(kBits), "expected a boolean or an integer"))
      return takeFirst();
    Scalar isFirst = selector.is(kBoolean) ? selector : equal(selector, selector.bits(first));
    return builder_.branch(isFirst, takeFirst,
                           [&] { return lowerBranches(op, selector, first + 1); });
  }

  Scalars lowerWhile(Operation *op, ArrayRef<Scalar> initial) {
    Types types = llvm::map_to_vector(initial, [](Scalar scalar) { return scalar.type; });
    SmallVector<Value> values = valuesOf(initial);
    auto loop = scf::WhileOp::create(builder_, TypeRange(ValueRange(values)), ValueRange(values));
    buildScalarBlock(builder_, loop.getBefore(), types, [&](ArrayRef<Scalar> carried) {
      Scalar again = apply(op->getRegion(0), carried, builder_.getI1Type())[0];
      scf::ConditionOp::create(builder_, again.value, valuesOf(carried));
    });
    buildScalarBlock(builder_, loop.getAfter(), types, [&](ArrayRef<Scalar> carried) {
      scf::YieldOp::create(builder_, valuesOf(apply(op->getRegion(1), carried, types)));
    });

    Scalars results;
    for (auto [scalar, result] : llvm::zip(initial, loop.getResults()))
      results.push_back(scalar.with(result));
    return results;
  }

  /// An operand from outside the region is a tensor there.
  Scalars operandsOf(Operation *op) {
    Scalars operands;
    for (Value operand : op->getOperands()) {
      if (auto entry = scalars_.find(operand); entry != scalars_.end()) {
        operands.push_back(entry->second);
        continue;
      }
      Tensor outer = translator_.lookup(operand);
      if (requireSingleElement(operand.getType()))
        operands.push_back(dequantize(onlyElement(builder_, outer)));
    }
    return operands;
  }

  bool requireSingleElement(Type type) {
    if (!requireSupported(builder_, type))
      return false;
    auto tensor = cast<TensorType>(type);
    return (tensor.hasStaticShape() && tensor.getNumElements() == 1) ||
           builder_.require(false, "a combiner or a comparator must compute on single elements, "
                                   "not on a " +
                                       spell(type));
  }

  bool requireType(Scalar scalar, Type type, StringRef what) {
    if (builder_.hasFailed())
      return false;
    return scalar.type == type || builder_.require(false, what + " must be of type " + spell(type) +
                                                              ", got " + spell(scalar.type));
  }

  Translator &translator_;
  GraphBuilder &builder_;
  DenseMap<Value, Scalar> scalars_;
};

} // namespace

Scalars applyRegion(const SourceOp &op, Region &region, ArrayRef<Scalar> arguments,
                    ArrayRef<Type> results) {
  return ScalarTranslator(op.translator).apply(region, arguments, results);
}

} // namespace tegula::stablehlo
