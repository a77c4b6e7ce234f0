#include "compiler/import/stablehlo/sharding/partitioning.h"

#include "compiler/import/stablehlo/sharding/dimension_rules.h"
#include "compiler/import/stablehlo/sharding/indexed_shards.h"
#include "compiler/import/stablehlo/sharding/owned_calls.h"
#include "compiler/import/stablehlo/sharding/propagation.h"
#include "compiler/import/stablehlo/sharding/resharding.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using Kind = Annotation::Kind;

/// From here on, gathering an argument is worth a warning. A guess.
constexpr double kLargeElementCount = 1 << 22;

bool isAmong(Operation *op, ArrayRef<StringRef> names) {
  return op && op->getName().getDialectNamespace() == "stablehlo" &&
         llvm::is_contained(names, op->getName().stripDialect());
}

/// A loop then reads from outside what it would only hand on, so that it is resharded only once.
void uncarryInvariants(Operation *loop) {
  Block &body = loop->getRegion(1).front();
  for (auto [start, result, tested, carried, next] :
       llvm::zip(loop->getOperands(), loop->getResults(), loop->getRegion(0).getArguments(),
                 body.getArguments(), body.back().getOpOperands())) {
    if (next.get() != carried || start.getType() != carried.getType() ||
        start.getType() != tested.getType() || start.getType() != result.getType())
      continue;
    for (Value same : std::initializer_list<Value>{result, tested, carried})
      same.replaceAllUsesWith(start);
    next.set(carried);
  }
}

class Partitioner {
public:
  Partitioner(func::FuncOp function, ProcessGrid grid, Annotations &annotations)
      : function_(function), grid_(grid), annotations_(annotations), links_(function, annotations) {
  }

  void run();

private:
  void rewrite(Operation *op);
  void rewriteSignature();
  const Annotation *annotationOf(Operation *op) const;

  /// Gives `value` the type of its shard.
  Distribution define(Value value, const Distribution &addends);
  Distribution wantedBy(OpOperand &use) const;
  /// Only its addends matter. They are whole unless the op takes or gives addends.
  Distribution addendsAt(Operation *op);
  Value obtain(Value value, const Distribution &wanted, Operation *user);
  void warnOfGathering(Value value, Value gathered, Operation *user);

  func::FuncOp function_;
  ProcessGrid grid_;
  Annotations &annotations_;
  Links links_;
  /// For a value that is not whole: its own shard, and then those that have been made of it.
  DenseMap<Value, SmallVector<Shard, 0>> shards_;
  bool hasWarned_ = false;
};

const Annotation *Partitioner::annotationOf(Operation *op) const {
  auto *found = annotations_.casts.find(op);
  return found == annotations_.casts.end() ? nullptr : &found->second;
}

Distribution withAddends(Distribution distribution, const Distribution &other) {
  if (!other.addends.isWhole()) {
    distribution.addends = other.addends;
    distribution.combiner = other.combiner;
  }
  return distribution;
}

Distribution Partitioner::define(Value value, const Distribution &addends) {
  Links::Place place = links_.placeOf(value);
  Distribution distribution = withAddends(place.link ? place.link->distributionOf(*place.member)
                                                     : Distribution::whole(value.getType()),
                                          addends);
  value.setType(distribution.shardType(value.getType()));
  if (!distribution.isWhole())
    shards_[value].push_back({value, distribution});
  return distribution;
}

Distribution Partitioner::wantedBy(OpOperand &use) const {
  Links::Place place = links_.placeOf(use);
  return place.link ? place.link->distributionOf(*place.member)
                    : Distribution::whole(use.get().getType());
}

Distribution Partitioner::addendsAt(Operation *op) {
  const Annotation *annotation = annotationOf(op);
  if (annotation && annotation->kind != Kind::Constraint)
    return annotation->kind == Kind::InnerExit ? Distribution() : annotation->sharding.distribution;

  // A sum of sums, and an op that only moves elements, can wait for the exchange.
  bool isSum = isAmong(op, {"add", "subtract"});
  if ((!annotation && !isSum && !isAmong(op, {"transpose", "reshape"})) ||
      annotations_.manualOps.contains(op))
    return {};
  Distribution common = annotation ? annotation->sharding.distribution : Distribution();
  for (OpOperand &use : op->getOpOperands()) {
    auto found = shards_.find(use.get());
    if (found == shards_.end())
      return {};
    const Distribution &own = found->second.front().distribution;
    if (!annotation && use.getOperandNumber() == 0)
      common = own;
    bool isOnlyUser =
        llvm::all_of(use.get().getUsers(), [&](Operation *user) { return user == op; });
    if (own != withAddends(wantedBy(use), common) || (isSum && own.combiner != kSum) ||
        found->second.size() > 1 || (!annotation && !isOnlyUser))
      return {};
  }

  // The result may be cut further than the operands are.
  Links::Place place = links_.placeOf(op->getResult(0));
  Cut cuts = place.link ? place.link->distributionOf(*place.member).combined() : Cut();
  return areIndependent({common.addends, cuts}, grid_.partitions) ? common : Distribution();
}

void Partitioner::warnOfGathering(Value value, Value gathered, Operation *user) {
  auto countOf = [](Value tensor) {
    double count = 1;
    for (int64_t size : cast<RankedTensorType>(tensor.getType()).getShape())
      count *= ShapedType::isDynamic(size) ? 1 : static_cast<double>(size);
    return count;
  };
  const Annotation *annotation = annotationOf(user);
  bool isAsked = isa<func::ReturnOp>(user) ||
                 (annotation && !llvm::is_contained(annotation->sharding.isOpen, true));
  if (hasWarned_ || isAsked || rankOf(value.getType()) == 0 ||
      countOf(gathered) <= countOf(value) || countOf(gathered) < kLargeElementCount)
    return;

  while (isAmong(value.getDefiningOp(), {"convert", "reshape", "transpose"}) ||
         annotationOf(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != &function_.front())
    return;
  hasWarned_ = true;
  emitWarning(user->getLoc()) << "argument " << argument.getArgNumber() << " of @"
                              << function_.getName() << " is sharded, but each process gathers a "
                              << gathered.getType()
                              << " of it here. Given the function itself, tegula.compile has "
                                 "XLA's partitioner split it, which may keep it sharded";
}

/// New ops go in the block of `value`, so they run once for all turns of an inner loop.
Value Partitioner::obtain(Value value, const Distribution &wanted, Operation *user) {
  if (wanted.isWhole() && !shards_.contains(value))
    return value;
  SmallVector<Shard, 0> &shards = shards_[value];
  if (shards.empty())
    shards.push_back({value, Distribution::whole(value.getType())});

  Shard source = shards.front();
  for (const Shard &shard : shards) {
    if (shard.distribution == wanted)
      return shard.value;
    if (!isOnlySliced(source.distribution, wanted) &&
        (isOnlySliced(shard.distribution, wanted) || !source.distribution.addends.isWhole()))
      source = shard;
  }

  Operation *before = value.getParentBlock()->findAncestorOpInBlock(*user);
  OpWriter writer(before ? before : user);
  Value made = reshard(writer, grid_, before ? source : shards.front(), wanted);
  warnOfGathering(value, made, user);
  if (before)
    shards.push_back({made, wanted});
  return made;
}

void Partitioner::rewrite(Operation *op) {
  const Annotation *annotation = annotationOf(op);
  auto is = [&](Kind kind) { return annotation && annotation->kind == kind; };
  Distribution addends = addendsAt(op);
  Distribution firstOperand =
      op->getNumOperands() == 0 ? Distribution() : wantedBy(op->getOpOperand(0));
  for (OpOperand &use : op->getOpOperands())
    use.set(obtain(use.get(), withAddends(wantedBy(use), is(Kind::Exit) ? Distribution() : addends),
                   op));

  if (is(Kind::InnerExit)) {
    const StatedSharding &sharding = annotation->sharding;
    OpWriter writer(op);
    op->setOperand(0, reshard(writer, grid_, {op->getOperand(0), sharding.distribution},
                              Distribution::whole(op->getResult(0).getType()), sharding.manual));
  }

  for (Region &region : op->getRegions())
    for (Block &block : region)
      for (Value argument : block.getArguments())
        define(argument, {});
  SmallVector<Distribution, 1> results;
  for (Value result : op->getResults())
    results.push_back(define(result, is(Kind::Entry) ? Distribution() : addends));
  if (!results.empty() && !carriesValues(op) && !annotation)
    adaptSizes(op, firstOperand, results.front());
}

void Partitioner::rewriteSignature() {
  SmallVector<Type> results;
  for (auto [port, stated] : llvm::zip(Port::allOf(function_), annotations_.ports)) {
    Links::Place place = port.isResult
                             ? links_.placeOf(function_.front().back().getOpOperand(port.number))
                             : links_.placeOf(function_.getArgument(port.number));
    Distribution distribution =
        place.link ? place.link->distributionOf(*place.member) : Distribution::whole(port.type());
    describeShards(port, distribution, stated.manual, grid_);
    if (port.isResult)
      results.push_back(distribution.shardType(port.type()));
  }
  function_.setType(
      function_.getFunctionType().clone(function_.front().getArgumentTypes(), results));
}

void Partitioner::run() {
  propagateCuts(links_, grid_.partitions);

  SmallVector<Operation *> ops;
  function_.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
  for (Operation *op : ops)
    rewrite(op);
  rewriteSignature();
  for (Operation *op : ops)
    if (op->getNumOperands() > 0 && links_.placeOf(op->getOpOperand(0)).link)
      indexOwnShard(op, wantedBy(op->getOpOperand(0)), grid_.partitions);

  for (Operation *cast : llvm::make_first_range(annotations_.casts)) {
    cast->replaceAllUsesWith(cast->getOperands());
    cast->erase();
  }
}

} // namespace

LogicalResult partitionFunction(func::FuncOp function, const ShardyParser &shardy,
                                ProcessGrid grid) {
  function.walk([](Operation *op) {
    if (isAmong(op, {"while"}))
      uncarryInvariants(op);
  });
  FailureOr<Annotations> annotations = Annotations::read(function, shardy, grid.partitions);
  if (failed(annotations))
    return failure();
  SmallVector<Operation *> calls;
  function.walk([&](Operation *op) {
    if (isAmong(op, {"custom_call"}) && !annotations->manualOps.contains(op))
      calls.push_back(op);
  });
  Partitioner(function, grid, *annotations).run();
  for (Operation *call : calls)
    leaveToOwner(call, shardy, grid);
  return success();
}

} // namespace tegula::stablehlo
