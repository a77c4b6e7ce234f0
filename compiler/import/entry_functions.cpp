#include "compiler/import/entry_functions.h"

#include "compiler/import/stablehlo/sharding/sharding.h"
#include "compiler/ir/analysis/size_bounds.h"
#include "compiler/ir/dialect/diagnostics.h"
#include "compiler/ir/dialect/donation.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/sharding.h"
#include "compiler/ir/verify/forms.h"

#include <llvm/Support/FormatVariadic.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

constexpr StringLiteral kInputShapeFlag = "--input-shape";

/// Where exporters put the name of an argument or result, best first.
constexpr StringRef kNameSources[] = {kNameAttr,
                                      "jax.arg_info",
                                      "jax.result_info",
                                      "jax.global_constant",
                                      "tf_saved_model.index_path",
                                      "tf._user_specified_name",
                                      "ml_program.identifier"};

StringAttr nameIn(DictionaryAttr attributes) {
  for (StringRef source : kNameSources) {
    Attribute value = attributes.get(source);
    if (auto path = dyn_cast_if_present<ArrayAttr>(value); path && path.size() == 1)
      value = path[0];
    if (auto name = dyn_cast_if_present<StringAttr>(value); name && !name.empty())
      return name;
  }
  return nullptr;
}

DictionaryAttr describe(Type type, DictionaryAttr given, StringAttr fallbackName) {
  Builder builder(type.getContext());
  given = given ? given : builder.getDictionaryAttr({});
  NamedAttrList described;
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    type = RankedTensorType::get(tensor.getShape(), tensor.getElementType());
  described.set(kCallerTypeAttr, TypeAttr::get(type));
  if (StringAttr name = nameIn(given) ? nameIn(given) : fallbackName)
    described.set(kNameAttr, name);

  if (given.get("jax.buffer_donor") == builder.getBoolAttr(true))
    described.set(kOfferedArgumentAttr, builder.getUnitAttr());
  if (auto result = given.getAs<IntegerAttr>("tf.aliasing_output"))
    described.set(kOfferedArgumentAttr, result);

  for (NamedAttribute attribute : given)
    if (attribute.getName().strref().starts_with("tg."))
      described.set(attribute.getName(), attribute.getValue());
  return described.getDictionary(builder.getContext());
}

/// JAX names an argument by a location that has nothing but the name.
StringAttr locationName(BlockArgument argument) {
  auto location = dyn_cast<NameLoc>(argument.getLoc());
  return location && isa<UnknownLoc>(location.getChildLoc()) ? location.getName() : nullptr;
}

void describeFunction(func::FuncOp function) {
  // XLA gives all arguments the same location, which names none of them.
  DenseMap<StringAttr, unsigned> bearers;
  for (BlockArgument argument : function.getArguments())
    ++bearers[locationName(argument)];

  SmallVector<DictionaryAttr> arguments;
  for (BlockArgument argument : function.getArguments()) {
    StringAttr name = locationName(argument);
    arguments.push_back(describe(argument.getType(),
                                 function.getArgAttrDict(argument.getArgNumber()),
                                 bearers[name] == 1 ? name : nullptr));
  }
  SmallVector<DictionaryAttr> results;
  for (auto [number, type] : llvm::enumerate(function.getResultTypes()))
    results.push_back(describe(type, function.getResultAttrDict(number), nullptr));

  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
  function->setDiscardableAttrs(DictionaryAttr::get(function.getContext()));
}

SmallVector<func::FuncOp> entriesOf(ModuleOp module) {
  return llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                [](func::FuncOp function) { return function.isPublic(); });
}

BlockArgument findArgument(func::FuncOp function, StringRef selector) {
  unsigned index = 0;
  if (!selector.getAsInteger(10, index))
    return index < function.getNumArguments() ? function.getArgument(index) : nullptr;
  for (BlockArgument argument : function.getArguments())
    if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
      if (name == selector)
        return argument;
  return nullptr;
}

/// The type with `sizes` in place of its dynamic ones, or null where they contradict it.
RankedTensorType withSizes(Type type, ArrayRef<int64_t> sizes) {
  auto tensor = dyn_cast<TensorType>(type);
  if (!tensor || (tensor.hasRank() && failed(verifyCompatibleShape(tensor.getShape(), sizes))))
    return nullptr;
  SmallVector<int64_t> shape(sizes);
  for (auto [dimension, size] : llvm::enumerate(shape))
    if (tensor.hasRank() && ShapedType::isDynamic(size))
      size = tensor.getDimSize(dimension);
  return RankedTensorType::get(shape, tensor.getElementType());
}

/// Lets the users of `argument`, whose type has become more exact, still see it as an `oldType`.
void reshapeBack(BlockArgument argument, RankedTensorType oldType) {
  auto builder = OpBuilder::atBlockBegin(argument.getOwner());
  Location location = argument.getLoc();
  auto uses = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));

  SmallVector<Value> sizes;
  for (int64_t dimension = 0; dimension < oldType.getRank(); ++dimension)
    if (oldType.isDynamicDim(dimension))
      sizes.push_back(builder.createOrFold<tensor::DimOp>(location, argument, dimension));
  Value reshaped = tg::ReshapeOp::create(builder, location, oldType, argument, sizes);
  for (OpOperand *use : uses)
    use->set(reshaped);
}

LogicalResult limitShape(func::FuncOp function, BlockArgument argument, const InputShape &shape) {
  auto type = cast<RankedTensorType>(argument.getType());
  SmallVector<int64_t> largest(shape.sizes);
  auto admits = [](int64_t limit, int64_t size) {
    return ShapedType::isDynamic(limit) || ShapedType::isDynamic(size) || size <= limit;
  };
  if (!std::ranges::equal(largest, type.getShape(), admits))
    return badInput(UnknownLoc::get(function.getContext()))
           << "--max-input-shape: argument " << shape.argument << " of @" << function.getName()
           << " is a " << type << ", which cannot lie within a " << type.clone(largest);

  auto builder = ImplicitLocOpBuilder::atBlockBegin(function.getLoc(), &function.front());
  for (auto [dimension, limit] : llvm::enumerate(largest)) {
    if (!type.isDynamicDim(dimension)) {
      limit = type.getDimSize(dimension);
    } else if (ShapedType::isStatic(limit)) {
      Value size = tensor::DimOp::create(builder, argument, static_cast<int64_t>(dimension));
      Value fits = arith::CmpIOp::create(builder, arith::CmpIPredicate::sle, size,
                                         arith::ConstantIndexOp::create(builder, limit));
      std::string message = llvm::formatv(
          "argument {0}: expected at most {1} in dimension {2} (--max-input-shape), got ",
          shape.argument, limit, dimension);
      tg::CheckOp::create(builder, fits, message + "{0}", size);
    }
  }
  function.setArgAttr(argument.getArgNumber(), kLargestShapeAttr,
                      builder.getDenseI64ArrayAttr(largest));
  return success();
}

LogicalResult fixShape(func::FuncOp function, BlockArgument argument, const InputShape &shape) {
  Type oldType = argument.getType();
  RankedTensorType type = withSizes(oldType, shape.sizes);
  if (!type)
    return badInput(UnknownLoc::get(function.getContext()))
           << "--input-shape: argument " << shape.argument << " of @" << function.getName()
           << " is a " << oldType << ", which cannot be a "
           << RankedTensorType::get(shape.sizes, getElementTypeOrSelf(oldType));

  argument.setType(type);
  if (auto ranked = dyn_cast<RankedTensorType>(oldType))
    reshapeBack(argument, ranked);
  function.setFunctionType(function.getFunctionType().clone(function.front().getArgumentTypes(),
                                                            function.getResultTypes()));

  auto seen = function.getArgAttrOfType<TypeAttr>(argument.getArgNumber(), kCallerTypeAttr);
  Type element = getElementTypeOrSelf(seen ? seen.getValue() : type);
  function.setArgAttr(argument.getArgNumber(), kCallerTypeAttr, TypeAttr::get(type.clone(element)));
  return success();
}

/// Whether the two can have the same type, once all sizes are known.
bool mayDonate(func::FuncOp function, unsigned argument, unsigned result) {
  Type given = function.getArgAttrOfType<TypeAttr>(argument, kCallerTypeAttr).getValue();
  Type made = function.getResultAttrOfType<TypeAttr>(result, kCallerTypeAttr).getValue();
  return getElementTypeOrSelf(given) == getElementTypeOrSelf(made) &&
         succeeded(verifyCompatibleShape(given, made));
}

/// Offers that name their result go first. The others take the first result that is left.
void pairOffers(func::FuncOp function) {
  SmallVector<bool> isTaken(function.getNumResults());
  for (bool isNamed : {true, false}) {
    for (unsigned argument : llvm::seq(function.getNumArguments())) {
      Attribute offer = function.getArgAttr(argument, kOfferedArgumentAttr);
      if (!offer || isa<IntegerAttr>(offer) != isNamed)
        continue;
      function.removeArgAttr(argument, kOfferedArgumentAttr);
      for (unsigned result : llvm::seq(function.getNumResults())) {
        if (isTaken[result] || (isNamed && cast<IntegerAttr>(offer).getValue() != result) ||
            !mayDonate(function, argument, result))
          continue;
        isTaken[result] = true;
        function.setArgAttr(argument, kDonatedToAttr, Builder(function).getI64IntegerAttr(result));
        break;
      }
    }
  }
}

/// The argument that `selector` names, or all leaves of the pytree that it names.
SmallVector<unsigned> findArguments(func::FuncOp function, StringRef selector) {
  if (BlockArgument argument = findArgument(function, selector))
    return {argument.getArgNumber()};
  return llvm::filter_to_vector(llvm::seq(function.getNumArguments()), [&](unsigned argument) {
    auto name = function.getArgAttrOfType<StringAttr>(argument, kNameAttr);
    StringRef rest = name ? name.getValue() : "";
    return rest.consume_front(selector) && (rest.starts_with("[") || rest.starts_with("."));
  });
}

bool hasArgument(ModuleOp module, StringRef selector) {
  auto hasIt = [&](func::FuncOp function) { return !findArguments(function, selector).empty(); };
  return llvm::any_of(entriesOf(module), hasIt);
}

/// The user gives the sizes that the model has. Where it has been partitioned since, they are of
/// the whole. A limit is rounded down.
FailureOr<InputShape> shapeOfShard(func::FuncOp function, BlockArgument argument, InputShape shape,
                                   StringRef flag) {
  auto sharding = shardingIn(function.getArgAttrDict(argument.getArgNumber()));
  if (!sharding || !function->getParentOp()->hasAttr(stablehlo::kWasWholeAttr))
    return shape;

  for (auto [size, parts] :
       llvm::zip(shape.sizes, llvm::drop_begin(sharding->parts, sharding->isStacked ? 1 : 0))) {
    if (ShapedType::isDynamic(size))
      continue;
    if (size % parts != 0 && flag == kInputShapeFlag)
      return badInput(UnknownLoc::get(function.getContext()))
             << flag << ": argument " << shape.argument << " of @" << function.getName()
             << " is sharded, and a size of " << size << " cannot be cut into " << parts
             << " equal parts";
    size /= parts;
  }
  return shape;
}

LogicalResult applyShapes(ModuleOp module, ArrayRef<InputShape> shapes, StringRef flag,
                          LogicalResult (*apply)(func::FuncOp, BlockArgument, const InputShape &)) {
  for (const InputShape &shape : shapes) {
    bool isUsed = false;
    for (func::FuncOp function : entriesOf(module)) {
      BlockArgument argument = findArgument(function, shape.argument);
      if (!argument)
        continue;
      FailureOr<InputShape> own = shapeOfShard(function, argument, shape, flag);
      if (failed(own) || failed(apply(function, argument, *own)))
        return failure();
      isUsed = true;
    }
    if (!isUsed)
      return badInput(UnknownLoc::get(module.getContext()))
             << flag << ": no function has an argument '" << shape.argument << "'";
  }
  return success();
}

} // namespace

LogicalResult describeEntryFunctions(ModuleOp module) {
  SmallVector<func::FuncOp> entries = entriesOf(module);
  if (entries.empty())
    return badInput(module.getLoc()) << "the model has no public function";
  llvm::for_each(entries, describeFunction);
  return success();
}

ImportOptions optionsFor(ModuleOp module, ImportOptions options) {
  if (!options.unmatchedArguments)
    return options;

  auto lacks = [&](const std::string &selector) { return !hasArgument(module, selector); };
  auto lacksShaped = [&](const InputShape &shape) { return lacks(shape.argument); };
  llvm::erase_if(options.donated, lacks);
  llvm::erase_if(options.inputShapes, lacksShaped);
  llvm::erase_if(options.largestShapes, lacksShaped);
  llvm::erase_if(*options.unmatchedArguments, std::not_fn(lacks));
  return options;
}

LogicalResult pairDonations(ModuleOp module, ArrayRef<std::string> donated) {
  Location nowhere = UnknownLoc::get(module.getContext());
  SmallVector<std::pair<func::FuncOp, unsigned>> asked;
  for (const std::string &selector : donated)
    for (func::FuncOp function : entriesOf(module))
      for (unsigned argument : findArguments(function, selector))
        asked.emplace_back(function, argument);

  for (auto [function, argument] : asked) {
    function.setArgAttr(argument, kDonatedByUserAttr, UnitAttr::get(module.getContext()));
    if (!function.getArgAttr(argument, kOfferedArgumentAttr))
      function.setArgAttr(argument, kOfferedArgumentAttr, UnitAttr::get(module.getContext()));
  }
  llvm::for_each(entriesOf(module), pairOffers);

  for (const std::string &selector : donated)
    if (!hasArgument(module, selector))
      return badInput(nowhere) << "--donate: no function has an argument '" << selector << "'";
  for (auto [function, argument] : asked)
    if (!donatedTo(function, argument))
      return badInput(nowhere) << "--donate: argument " << argument << " of @" << function.getName()
                               << " is a " << function.getArgumentTypes()[argument]
                               << ", and no result of that type is left to take its memory";
  return success();
}

LogicalResult fixInputShapes(ModuleOp module, ArrayRef<InputShape> shapes) {
  return applyShapes(module, shapes, kInputShapeFlag, fixShape);
}

LogicalResult limitInputShapes(ModuleOp module, ArrayRef<InputShape> shapes) {
  return applyShapes(module, shapes, "--max-input-shape", limitShape);
}

} // namespace tegula
