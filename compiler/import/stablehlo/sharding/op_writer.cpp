#include "compiler/import/stablehlo/sharding/op_writer.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

Type withElement(Type type, Type element) {
  auto shaped = dyn_cast<ShapedType>(type);
  return shaped ? shaped.clone(element) : element;
}

} // namespace

Value OpWriter::write(StringRef name, Type type, ValueRange operands,
                      ArrayRef<NamedAttribute> attributes, StringRef combiner) {
  OperationState state(location_, ("stablehlo." + name).str(), operands, type, attributes);
  if (!combiner.empty()) {
    InsertionGuard guard(*this);
    Type scalar = RankedTensorType::get({}, getElementTypeOrSelf(type));
    Block *body = createBlock(state.addRegion(), {}, {scalar, scalar}, {location_, location_});
    Operation *step = create(location_, getStringAttr(combiner), body->getArguments(), scalar);
    create(location_, getStringAttr("stablehlo.return"), step->getResults());
  }
  return create(state)->getResult(0);
}

Value OpWriter::constant(ArrayRef<int64_t> values) {
  DenseIntElementsAttr value = getI64TensorAttr(values);
  return write("constant", value.getType(), {}, getNamedAttr("value", value));
}

Value OpWriter::scalar(int64_t value, Type element) {
  auto type = RankedTensorType::get({}, getI64Type());
  return convert(
      write("constant", type, {}, getNamedAttr("value", DenseIntElementsAttr::get(type, value))),
      element);
}

Value OpWriter::convert(Value value, Type element) {
  Type type = withElement(value.getType(), element);
  return type == value.getType() ? value : write("convert", type, value);
}

Value OpWriter::binary(StringRef name, Value left, Value right) {
  return write(name, left.getType(), {left, right});
}

Value OpWriter::equal(Value left, Value right) {
  return write("compare", withElement(left.getType(), getI1Type()), {left, right},
               getNamedAttr("comparison_direction", getStringAttr("EQ")));
}

Value OpWriter::broadcast(Value value, Value model, ArrayRef<int64_t> dimensions) {
  auto type = cast<RankedTensorType>(model.getType()).clone(getElementTypeOrSelf(value));
  NamedAttribute along = getNamedAttr("broadcast_dimensions", getDenseI64ArrayAttr(dimensions));
  if (type.hasStaticShape())
    return write("broadcast_in_dim", type, value, along);

  Value shape = vectorOf(llvm::map_to_vector(llvm::seq(type.getRank()),
                                             [&](int64_t each) { return sizeOf(model, each); }));
  return write("dynamic_broadcast_in_dim", type, {value, shape}, along);
}

Value OpWriter::sizeOf(Value tensor, int64_t dimension) {
  Value size = write("get_dimension_size", RankedTensorType::get({}, getI32Type()), tensor,
                     getNamedAttr("dimension", getI64IntegerAttr(dimension)));
  return convert(size, getI64Type());
}

Value OpWriter::ownEntry(ArrayRef<int64_t> entries) {
  Value process = write("partition_id", RankedTensorType::get({}, getIntegerType(32, false)), {});
  Value entry =
      write("dynamic_slice", RankedTensorType::get({1}, getI64Type()), {constant(entries), process},
            getNamedAttr("slice_sizes", getDenseI64ArrayAttr({1})));
  return write("reshape", RankedTensorType::get({}, getI64Type()), entry);
}

Value OpWriter::vectorOf(ValueRange scalars) {
  SmallVector<Value> entries = llvm::map_to_vector(scalars, [&](Value scalar) {
    return write("reshape", RankedTensorType::get({1}, getI64Type()), scalar);
  });
  return write("concatenate", RankedTensorType::get({std::ssize(entries)}, getI64Type()), entries,
               getNamedAttr("dimension", getI64IntegerAttr(0)));
}

void OpWriter::check(Value condition, const Twine &message, Value value) {
  create(location_, getStringAttr("stablehlo.custom_call"), {condition, value}, {},
         {getNamedAttr("call_target_name", getStringAttr("shape_assertion")),
          getNamedAttr("error_message", getStringAttr(message))});
}

DenseElementsAttr splatIn(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getName().getStringRef() != "stablehlo.constant")
    return nullptr;
  auto elements = op->getAttrOfType<DenseIntOrFPElementsAttr>("value");
  return elements && elements.isSplat() && elements.getType() == value.getType() ? elements
                                                                                 : nullptr;
}

} // namespace tegula::stablehlo
