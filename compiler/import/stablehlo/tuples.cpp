#include "compiler/import/stablehlo/sharding/xla_text.h"
#include "compiler/import/stablehlo/wrappers.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

bool hasTuple(TypeRange types) {
  return llvm::any_of(types, llvm::IsaPred<TupleType>);
}

SmallVector<Type> leafTypes(TypeRange types) {
  SmallVector<Type> leaves;
  for (Type type : types) {
    if (auto tuple = dyn_cast<TupleType>(type))
      tuple.getFlattenedTypes(leaves);
    else
      leaves.push_back(type);
  }
  return leaves;
}

/// One dictionary for each leaf. What was said of a tuple as a whole is dropped, but for its
/// sharding.
ArrayAttr leafAttributes(TypeRange types, ArrayAttr attributes) {
  Builder builder(attributes.getContext());
  SmallVector<Attribute> leaves;
  for (auto [type, attribute] : llvm::zip(types, attributes)) {
    size_t count = leafTypes(type).size();
    Attribute sharding = cast<DictionaryAttr>(attribute).get(kXlaShardingAttr);
    if (!isa<TupleType>(type) || !sharding) {
      leaves.append(count, isa<TupleType>(type) ? builder.getDictionaryAttr({}) : attribute);
      continue;
    }
    for (Attribute leaf : shardingsOfLeaves(sharding, count))
      leaves.push_back(builder.getDictionaryAttr(builder.getNamedAttr(kXlaShardingAttr, leaf)));
  }
  return builder.getArrayAttr(leaves);
}

void flattenSignature(func::FuncOp function) {
  FunctionType type = function.getFunctionType();
  if (ArrayAttr attributes = function.getArgAttrsAttr())
    function.setArgAttrsAttr(leafAttributes(type.getInputs(), attributes));
  if (ArrayAttr attributes = function.getResAttrsAttr())
    function.setResAttrsAttr(leafAttributes(type.getResults(), attributes));
  function.setFunctionType(type.clone(leafTypes(type.getInputs()), leafTypes(type.getResults())));
}

/// Visits ops in program order, so the leaves of a tuple are known before its uses.
class Flattener {
public:
  LogicalResult run(func::FuncOp function);

private:
  LogicalResult flatten(Operation *op);
  LogicalResult flattenElement(Operation *op);
  void flattenArguments(Block &block);
  void flattenResults(Operation *op);

  SmallVector<Value> leavesOf(ValueRange values) const;
  /// Shares `leaves` out among `values`, which they replace.
  void assign(ValueRange values, ValueRange leaves);

  DenseMap<Value, SmallVector<Value>> leaves_;
  SmallVector<Operation *> replacedOps_;
  SmallVector<std::pair<Block *, unsigned>> replacedArguments_;
};

SmallVector<Value> Flattener::leavesOf(ValueRange values) const {
  SmallVector<Value> leaves;
  for (Value value : values) {
    if (isa<TupleType>(value.getType()))
      leaves.append(leaves_.lookup(value));
    else
      leaves.push_back(value);
  }
  return leaves;
}

void Flattener::assign(ValueRange values, ValueRange leaves) {
  for (Value value : values) {
    size_t count = leafTypes(value.getType()).size();
    if (isa<TupleType>(value.getType()))
      leaves_[value] = leaves.take_front(count);
    else
      value.replaceAllUsesWith(leaves.front());
    leaves = leaves.drop_front(count);
  }
}

void Flattener::flattenArguments(Block &block) {
  unsigned count = block.getNumArguments();
  for (unsigned number = 0; number < count; ++number) {
    BlockArgument argument = block.getArgument(number);
    Location location =
        isa<TupleType>(argument.getType()) ? block.getParentOp()->getLoc() : argument.getLoc();
    for (Type leaf : leafTypes(argument.getType()))
      block.addArgument(leaf, location);
  }
  assign(block.getArguments().take_front(count), block.getArguments().drop_front(count));
  replacedArguments_.emplace_back(&block, count);
}

void Flattener::flattenResults(Operation *op) {
  OperationState state(op->getLoc(), op->getName(), op->getOperands(),
                       leafTypes(op->getResultTypes()), op->getAttrs());
  for (Region &region : op->getRegions())
    state.addRegion()->takeBody(region);
  assign(op->getResults(), OpBuilder(op).create(state)->getResults());
  replacedOps_.push_back(op);
}

LogicalResult Flattener::flattenElement(Operation *op) {
  auto tuple = dyn_cast<TupleType>(op->getOperand(0).getType());
  uint64_t index = op->getAttrOfType<IntegerAttr>("index").getValue().getLimitedValue();
  if (!tuple || index >= tuple.size() || tuple.getType(index) != op->getResult(0).getType())
    return badInput(op->getLoc()) << op->getOperand(0).getType() << " has no element " << index
                                  << " of type " << op->getResult(0).getType();

  size_t earlier = leafTypes(tuple.getTypes().take_front(index)).size();
  assign(op->getResults(), ValueRange(leavesOf(op->getOperands())).drop_front(earlier));
  replacedOps_.push_back(op);
  return success();
}

LogicalResult Flattener::flatten(Operation *op) {
  StringRef name = op->getName().getStringRef();
  for (Value operand : op->getOperands())
    if (isa<TupleType>(operand.getType()) && !leaves_.contains(operand))
      return badInput(op->getLoc()) << "a tuple is used before it is defined";
  if (name == "stablehlo.get_tuple_element")
    return flattenElement(op);

  if (name == "stablehlo.tuple") {
    Type type = TupleType::get(op->getContext(), op->getOperandTypes());
    if (type != op->getResult(0).getType())
      return badInput(op->getLoc())
             << "expected a result of type " << type << ", got " << op->getResult(0).getType();
    assign(op->getResults(), leavesOf(op->getOperands()));
    replacedOps_.push_back(op);
    return success();
  }

  if (hasTuple(op->getOperandTypes()))
    op->setOperands(leavesOf(op->getOperands()));
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (hasTuple(block.getArgumentTypes()))
        flattenArguments(block);
  if (hasTuple(op->getResultTypes()))
    flattenResults(op);
  return success();
}

LogicalResult Flattener::run(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    if (failed(flatten(op)))
      return failure();

  for (Operation *op : llvm::reverse(replacedOps_))
    op->erase();
  for (auto [block, count] : replacedArguments_)
    block->eraseArguments(0, count);
  flattenSignature(function);
  return success();
}

} // namespace

LogicalResult flattenTuples(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>())
    if (failed(Flattener().run(function)))
      return failure();
  return success();
}

} // namespace tegula::stablehlo
