#include "compiler/import/entry_functions.h"

#include "compiler/ir/diagnostics.h"
#include "compiler/ir/forms.h"
#include "compiler/ir/ops.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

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

BlockArgument findArgument(func::FuncOp function, StringRef word) {
  unsigned index = 0;
  if (!word.getAsInteger(10, index))
    return index < function.getNumArguments() ? function.getArgument(index) : nullptr;
  for (BlockArgument argument : function.getArguments())
    if (auto name = function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), kNameAttr))
      if (name == word)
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

} // namespace

LogicalResult describeEntryFunctions(ModuleOp module) {
  SmallVector<func::FuncOp> entries = entriesOf(module);
  if (entries.empty())
    return badInput(module.getLoc()) << "the model has no public function";
  llvm::for_each(entries, describeFunction);
  return success();
}

LogicalResult fixInputShapes(ModuleOp module, ArrayRef<InputShape> shapes) {
  for (const InputShape &shape : shapes) {
    bool isUsed = false;
    for (func::FuncOp function : entriesOf(module)) {
      BlockArgument argument = findArgument(function, shape.argument);
      if (argument && failed(fixShape(function, argument, shape)))
        return failure();
      isUsed |= argument != nullptr;
    }
    if (!isUsed)
      return badInput(UnknownLoc::get(module.getContext()))
             << "--input-shape: no function has an argument '" << shape.argument << "'";
  }
  return success();
}

} // namespace tegula
