#include "compiler/import/stablehlo/sharding/annotations.h"

#include "compiler/import/stablehlo/reader/attribute_table.h"
#include "compiler/import/stablehlo/sharding/shardy_calls.h"
#include "compiler/import/stablehlo/sharding/text_cursor.h"
#include "compiler/ir/dialect/diagnostics.h"

#include <mlir/IR/Builders.h>
#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Kind = Annotation::Kind;

constexpr StringLiteral kComputation = "sdy.manual_computation";
constexpr StringLiteral kEntryTarget = "SPMDFullToShardShape";
constexpr StringLiteral kExitTarget = "SPMDShardToFullShape";

/// Outside a manual computation a sharding is only advice, so a cut that is uneven is left out.
void dropUnevenCuts(StatedSharding &sharding, Type type, bool trustsDynamicSizes) {
  for (auto [dimension, cut] : llvm::enumerate(sharding.distribution.dimensions)) {
    int64_t size = cast<RankedTensorType>(type).getDimSize(dimension);
    if (!cut.isWhole() &&
        (ShapedType::isDynamic(size) ? !trustsDynamicSizes : size % cut.parts() != 0)) {
      cut = {};
      sharding.isOpen[dimension] = true;
    }
  }
}

class Reader {
public:
  Reader(const ShardyParser &shardy, int64_t processCount)
      : shardy_(shardy), processCount_(processCount) {}

  FailureOr<Annotations> read(func::FuncOp function);

private:
  LogicalResult readPort(const Port &port);
  LogicalResult readOp(Operation *op);
  LogicalResult readConstraint(Operation *op);
  LogicalResult readComputation(Operation *op);
  LogicalResult readXlaEdge(Operation *op, bool isEntry);
  FailureOr<StatedSharding> xlaShardingOf(Value value);

  /// The result of a new cast. Null after an error.
  Value annotate(Operation *before, Value value, Type type, Annotation annotation);
  LogicalResult markOwnValues(SmallVector<Value> pending);

  const ShardyParser &shardy_;
  int64_t processCount_;
  Annotations annotations_;
  /// For each manual computation, its axes and those of all around it.
  DenseMap<Operation *, AxisNames> manualAxes_;
  /// They stay until all have been read, and give what their casts give.
  SmallVector<Operation *> replaced_;
  /// What differs between processes, and is in no region that says so.
  SmallVector<Value> ownValues_;
};

Value Reader::annotate(Operation *before, Value value, Type type, Annotation annotation) {
  Type outside = annotation.kind == Kind::Entry ? value.getType() : type;
  Type inside = annotation.kind == Kind::Entry ? type : value.getType();
  const Distribution &distribution = annotation.sharding.distribution;
  if (!distribution.divides(outside)) {
    badInput(before->getLoc()) << "a manual computation cannot cut a " << outside
                               << " into equal shards";
    return nullptr;
  }
  Type expected = annotation.kind == Kind::Constraint ? outside : distribution.shardType(outside);
  if (getElementTypeOrSelf(expected) != getElementTypeOrSelf(inside) ||
      rankOf(expected) != rankOf(inside) || failed(verifyCompatibleShape(expected, inside))) {
    badInput(before->getLoc()) << "by its sharding, a " << outside << " is a " << expected
                               << " here, and not a " << inside;
    return nullptr;
  }

  OpBuilder builder(before);
  auto cast = UnrealizedConversionCastOp::create(builder, before->getLoc(), type, value);
  annotations_.casts.insert({cast, std::move(annotation)});
  return cast.getResult(0);
}

LogicalResult Reader::readPort(const Port &port) {
  FailureOr<StatedSharding> sharding = shardingOf(port, shardy_, processCount_);
  if (failed(sharding))
    return failure();

  // A caller gives and gets values, and not their addends.
  sharding->distribution = sharding->distribution.reduced();
  dropUnevenCuts(*sharding, port.type(), /*trustsDynamicSizes=*/true);
  if (!sharding->manual.isWhole()) {
    sharding->distribution = Distribution::whole(port.type());
    llvm::fill(sharding->isOpen, false);
    if (!port.isResult)
      ownValues_.push_back(port.function.getArgument(port.number));
  }
  annotations_.ports.push_back(*sharding);
  return success();
}

FailureOr<StatedSharding> Reader::xlaShardingOf(Value value) {
  Attribute text;
  if (auto result = dyn_cast<OpResult>(value)) {
    Operation *op = result.getOwner();
    if (Attribute all = op->getAttr(kXlaShardingAttr))
      text = shardingsOfLeaves(all, op->getNumResults())[result.getResultNumber()];
  } else if (auto function = dyn_cast<func::FuncOp>(value.getParentBlock()->getParentOp())) {
    text = function.getArgAttr(cast<BlockArgument>(value).getArgNumber(), kXlaShardingAttr);
  }
  if (!text)
    return StatedSharding::of(value.getType());
  return parseXlaSharding(text, value.getType(), processCount_, value.getLoc());
}

LogicalResult Reader::readConstraint(Operation *op) {
  Attribute text;
  for (StringRef name : {StringRef(kShardyShardingAttr), {"sharding"}, {"out_sharding"}})
    text = op->getAttrOfType<StringAttr>(name) ? op->getAttr(name) : text;

  SmallVector<Value> results(op->getOperands());
  FailureOr<SmallVector<StatedSharding, 1>> shardings = SmallVector<StatedSharding, 1>();
  if (text)
    shardings = shardy_.parseShardings(text, op->getResultTypes(), processCount_, op->getLoc());
  if (failed(shardings))
    return failure();

  // `unspecified_dims=[0,1]`
  auto configuration = op->getAttrOfType<StringAttr>("backend_config");
  TextCursor cursor(configuration ? configuration.getValue() : "");
  cursor.expect("unspecified_dims=");
  SmallVector<int64_t> openDimensions = cursor.numbers();

  for (auto [number, result] : llvm::enumerate(op->getResults())) {
    FailureOr<StatedSharding> sharding = text ? (*shardings)[number] : xlaShardingOf(result);
    if (failed(sharding))
      return failure();
    if (!sharding->manual.isWhole() || (!text && !op->hasAttr(kXlaShardingAttr)))
      continue;
    for (auto [dimension, isOpen] : llvm::enumerate(sharding->isOpen))
      isOpen |= llvm::is_contained(openDimensions, dimension);
    dropUnevenCuts(*sharding, result.getType(), /*trustsDynamicSizes=*/false);
    results[number] =
        annotate(op, results[number], result.getType(), {Kind::Constraint, *sharding});
    if (!results[number])
      return failure();
  }
  op->setOperands(results);
  return success();
}

/// The sharding inside has the cuts that are not manual. They are the minor ones.
LogicalResult Reader::readXlaEdge(Operation *op, bool isEntry) {
  SmallVector<Value> results;
  for (auto [operand, result] : llvm::zip(op->getOperands(), op->getResults())) {
    FailureOr<StatedSharding> outside = xlaShardingOf(isEntry ? operand : result);
    FailureOr<StatedSharding> inside = xlaShardingOf(isEntry ? result : operand);
    if (failed(outside) || failed(inside))
      return failure();
    for (auto [cut, free] :
         llvm::zip(outside->distribution.dimensions, inside->distribution.dimensions))
      if (cut.parts() % free.parts() == 0)
        cut = cut.major(cut.parts() / free.parts());
    if (outside->distribution.addends == inside->distribution.addends)
      outside->distribution = outside->distribution.reduced();

    Kind kind = isEntry ? Kind::Entry : outside->manual.isWhole() ? Kind::Exit : Kind::InnerExit;
    results.push_back(annotate(op, operand, result.getType(), {kind, *outside}));
    if (!results.back())
      return failure();
    if (kind != Kind::Exit)
      ownValues_.push_back(results.back());
  }
  op->setOperands(results);
  return success();
}

LogicalResult Reader::readComputation(Operation *op) {
  Block &body = op->getRegion(0).front();
  Operation *terminator = body.getTerminator();
  if (body.getNumArguments() != op->getNumOperands() ||
      terminator->getNumOperands() != op->getNumResults())
    return badInput(op->getLoc()) << "expected the body of a manual computation to take and give "
                                     "as many values as the op";

  FailureOr<AxisNames> own =
      ShardyParser::parseManualAxes(op->getAttr("manual_axes"), op->getLoc());
  if (failed(own))
    return failure();
  bool isInner = manualAxes_.contains(op);
  ManualAxes axes{*own, manualAxes_.lookup(op)};
  auto parse = [&](StringRef name, TypeRange types) {
    return shardy_.parseShardings(op->getAttr(name), types, processCount_, op->getLoc(), &axes);
  };
  auto entering = parse("in_shardings", op->getOperandTypes());
  auto leaving = failed(entering) ? entering : parse("out_shardings", op->getResultTypes());
  if (failed(leaving))
    return failure();

  AxisNames all = llvm::to_vector(llvm::concat<StringRef>(axes.outer, axes.own));
  body.walk([&](Operation *inner) { manualAxes_[inner] = all; });

  for (auto [operand, argument, sharding] :
       llvm::zip(op->getOperands(), body.getArguments(), *entering)) {
    Value entered = annotate(op, operand, argument.getType(), {Kind::Entry, sharding});
    if (!entered)
      return failure();
    argument.replaceAllUsesWith(entered);
  }
  op->getBlock()->getOperations().splice(op->getIterator(), body.getOperations(), body.begin(),
                                         terminator->getIterator());

  SmallVector<Value> results;
  for (auto [value, type, sharding] :
       llvm::zip(terminator->getOperands(), op->getResultTypes(), *leaving))
    if (!results.emplace_back(
            annotate(op, value, type, {isInner ? Kind::InnerExit : Kind::Exit, sharding})))
      return failure();
  op->replaceAllUsesWith(results);
  return success();
}

LogicalResult Reader::readOp(Operation *op) {
  if (!isAnnotation(op)) {
    if (manualAxes_.contains(op))
      annotations_.manualOps.insert(op);
    else if (knowsOfPartitions(op))
      llvm::append_range(ownValues_, op->getResults());
    return success();
  }

  replaced_.push_back(op);
  if (op->getName().getStringRef() == kComputation)
    return readComputation(op);
  if (op->getNumOperands() != op->getNumResults())
    return badInput(op->getLoc()) << "expected a sharding to give as many values as it takes";
  StringRef target = targetOf(op);
  if (target == kEntryTarget || target == kExitTarget)
    return readXlaEdge(op, target == kEntryTarget);
  return manualAxes_.contains(op) ? success() : readConstraint(op);
}

/// XLA's manual computations have only their edges. All that an entering tensor reaches is inside.
LogicalResult Reader::markOwnValues(SmallVector<Value> pending) {
  DenseSet<Operation *> reached;
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    for (OpOperand &use : value.getUses()) {
      Operation *op = use.getOwner();
      auto *cast = annotations_.casts.find(op);
      if (value.getType() == tokenType(op->getContext()) ||
          (cast != annotations_.casts.end() && cast->second.kind == Kind::Exit))
        continue;

      if (auto function = dyn_cast<func::FuncOp>(op->getParentOp());
          function && isa<func::ReturnOp>(op)) {
        if (!annotations_.ports[function.getNumArguments() + use.getOperandNumber()]
                 .manual.isWhole())
          continue;
        return badInput(op->getLoc())
               << "result " << use.getOperandNumber()
               << " comes of a collective or of partition_id, outside any manual computation. If "
                  "this is one process's program, give the module the attribute tegula.partitioned";
      }

      op = op->hasTrait<OpTrait::IsTerminator>() ? op->getParentOp() : op;
      if (!reached.insert(op).second)
        continue;
      op->walk([&](Operation *inner) { annotations_.manualOps.insert(inner); });
      llvm::append_range(pending, op->getResults());
    }
  }
  return success();
}

FailureOr<Annotations> Reader::read(func::FuncOp function) {
  for (const Port &port : Port::allOf(function))
    if (failed(readPort(port)))
      return failure();

  SmallVector<Operation *> ops;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getName().getStringRef() != "sdy.return")
      ops.push_back(op);
  });
  for (Operation *op : ops)
    if (failed(readOp(op)))
      return failure();

  for (Operation *op : replaced_) {
    for (auto [result, operand] : llvm::zip(op->getResults(), op->getOperands()))
      result.replaceAllUsesWith(operand);
    op->erase();
  }
  if (failed(markOwnValues(ownValues_)))
    return failure();
  return std::move(annotations_);
}

} // namespace

FailureOr<Annotations> Annotations::read(func::FuncOp function, const ShardyParser &shardy,
                                         int64_t processCount) {
  return Reader(shardy, processCount).read(function);
}

bool isAnnotation(Operation *op) {
  if (op->getName().getDialectNamespace() == "sdy")
    return op->isRegistered() &&
           (op->getName().getStringRef() == kComputation || op->hasAttr("sharding") ||
            op->hasAttr("out_sharding")) &&
           (op->getNumRegions() == 0 || op->getName().getStringRef() == kComputation);
  return op->getNumRegions() == 0 &&
         llvm::is_contained<StringRef>(
             {"Sharding", "xla.sdy.FuncResultSharding", kEntryTarget, kExitTarget}, targetOf(op));
}

bool knowsOfPartitions(Operation *op) {
  if (op->getName().getStringRef() == "stablehlo.partition_id")
    return true;
  auto channel = op->getAttrOfType<DictionaryAttr>("channel_handle");
  auto handle = channel ? channel.getAs<IntegerAttr>("handle") : nullptr;
  return (op->hasAttr("replica_groups") || op->hasAttr("source_target_pairs")) &&
         (op->hasAttr("use_global_device_ids") ||
          (handle && handle.getValue().isStrictlyPositive()));
}

} // namespace tegula::stablehlo
