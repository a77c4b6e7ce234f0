#include "compiler/import/stablehlo/sharding/sharding.h"

#include "compiler/import/stablehlo/sharding/partitioning.h"
#include "compiler/import/stablehlo/sharding/resharding.h"
#include "compiler/import/stablehlo/sharding/shardy_calls.h"
#include "compiler/ir/dialect/diagnostics.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

constexpr StringLiteral kPartitionsAttr = "mhlo.num_partitions";
constexpr StringLiteral kPartitionedAttr = "tegula.partitioned";
/// What XLA's partitioner leaves on a module.
constexpr StringLiteral kArgumentMarksAttr = "mhlo.spmd_parameters_shardings";
constexpr StringLiteral kResultMarksAttr = "mhlo.spmd_output_sharding";

bool awaitsPartitioning(ModuleOp module) {
  auto count = module->getAttrOfType<IntegerAttr>(kPartitionsAttr);
  return count && count.getValue().getLimitedValue() > 1 && !module->hasAttr(kPartitionedAttr) &&
         !module->hasAttr(kArgumentMarksAttr) && !module->hasAttr(kResultMarksAttr);
}

/// JAX says "one partition" of what it lowers for an abstract mesh. That holds if the mesh is only
/// advice, but not if a manual computation cuts a tensor or tells its devices apart.
void countPartitionsByMesh(ModuleOp module) {
  auto isSeveral = [&](StringRef name) {
    auto count = module->getAttrOfType<IntegerAttr>(name);
    return count && count.getValue().getLimitedValue() > 1;
  };
  int64_t meshSize = ShardyParser(module).largestMeshSize();
  if (meshSize == 1 || isSeveral(kPartitionsAttr) || isSeveral("mhlo.num_replicas"))
    return;

  bool isManual = false;
  bool needsSeveral = false;
  module.walk([&](Operation *op) {
    needsSeveral |= knowsOfPartitions(op);
    if (op->getName().getStringRef() != "sdy.manual_computation")
      return;
    Block &body = op->getRegion(0).front();
    isManual = true;
    needsSeveral |= !llvm::equal(op->getOperandTypes(), body.getArgumentTypes()) ||
                    !llvm::equal(op->getResultTypes(), body.back().getOperandTypes());
  });
  if (isManual && needsSeveral)
    module->setAttr(kPartitionsAttr, Builder(module).getI64IntegerAttr(meshSize));
}

/// Moves XLA's marks to the arguments, or to the results.
LogicalResult applyMarks(func::FuncOp function, bool areOfResults) {
  StringRef name = areOfResults ? kResultMarksAttr : kArgumentMarksAttr;
  Attribute marks = function->getParentOp()->getAttr(name);
  if (!marks)
    return success();

  SmallVector<Attribute> leaves;
  auto list = dyn_cast<ArrayAttr>(marks);
  for (Attribute mark : list ? list.getValue() : ArrayRef(marks))
    llvm::append_range(leaves, leavesOfSharding(mark));
  size_t count = areOfResults ? function.getNumResults() : function.getNumArguments();
  if (leaves.size() == 1)
    leaves.assign(count, Attribute(leaves.front()));
  if (leaves.size() != count)
    return badInput(function.getLoc())
           << "expected " << count << " shardings in " << name << ", got " << leaves.size();

  for (auto [number, text] : llvm::enumerate(leaves))
    Port{function, static_cast<unsigned>(number), areOfResults}.setAttribute(kXlaShardingAttr,
                                                                             text);
  return success();
}

LogicalResult describePartitioned(const Port &port, const ShardyParser &shardy, ProcessGrid grid) {
  FailureOr<StatedSharding> sharding = shardingOf(port, shardy, grid.partitions);
  if (failed(sharding))
    return failure();

  if (port.isResult && sharding->owner && grid.partitions > 1) {
    OpOperand &returned = port.function.front().back().getOpOperand(port.number);
    OpWriter writer(returned.getOwner());
    returned.set(broadcastFrom(writer, grid, returned.get(), *sharding->owner));
  }
  // Addends are tensors of a process's own, too.
  const Distribution &distribution = sharding->distribution;
  describeShards(port, distribution, sharding->manual.then(distribution.addends), grid);
  return success();
}

/// Whether it tells processes apart, and says nothing of shardings.
bool isWrittenForOneProcess(func::FuncOp function) {
  bool hasShardings = llvm::any_of(Port::allOf(function), [](const Port &port) {
    return port.attribute(kXlaShardingAttr) || port.attribute(kShardyShardingAttr);
  });
  bool hasCollectives = false;
  function.walk([&](Operation *op) {
    hasShardings |= isAnnotation(op);
    hasCollectives |= knowsOfPartitions(op) || op->hasAttr("replica_groups") ||
                      op->hasAttr("source_target_pairs");
  });
  return hasCollectives && !hasShardings;
}

LogicalResult partition(func::FuncOp function, const ShardyParser &shardy, ProcessGrid grid) {
  auto module = function->getParentOfType<ModuleOp>();
  if (!awaitsPartitioning(module))
    return success(llvm::all_of(Port::allOf(function), [&](const Port &port) {
      return succeeded(describePartitioned(port, shardy, grid));
    }));

  if (!isWrittenForOneProcess(function)) {
    module->setAttr(kWasWholeAttr, UnitAttr::get(module.getContext()));
    return partitionFunction(function, shardy, grid);
  }
  Cut eachAlone(grid.partitions, grid.partitions, std::identity());
  for (const Port &port : Port::allOf(function))
    describeShards(port, Distribution::whole(port.type()), eachAlone, grid);
  return success();
}

} // namespace

LogicalResult spellOutShardings(ModuleOp module) {
  countPartitionsByMesh(module);
  if (awaitsPartitioning(module) && failed(restoreShardyOps(module)))
    return failure();

  ShardyParser shardy(module);
  WalkResult walk = module.walk([&](Operation *op) {
    auto text = op->getAttrOfType<StringAttr>("replica_groups");
    if (!text || op->getName().stripDialect() == "custom_call")
      return WalkResult::advance();
    FailureOr<Attribute> groups = shardy.parseReplicaGroups(text, op->getLoc());
    if (succeeded(groups))
      op->setAttr("replica_groups", *groups);
    return WalkResult(groups);
  });
  return failure(walk.wasInterrupted());
}

bool guidesPartitioning(Operation *op) {
  if (op->getName().getStringRef() == "sdy.mesh")
    return isa<ModuleOp>(op->getParentOp());
  if (!isAnnotation(op))
    return false;
  auto function = op->getParentOfType<func::FuncOp>();
  return function && function.isPublic() && awaitsPartitioning(op->getParentOfType<ModuleOp>());
}

LogicalResult partitionAmongProcesses(ModuleOp module) {
  ShardyParser shardy(module);
  for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
    if (op.getName().getStringRef() == "sdy.mesh")
      op.erase();
  FailureOr<ProcessGrid> grid = ProcessGrid::of(module);
  if (failed(grid) || grid->size() == 1)
    return grid;

  // A program that only passes its arguments on has not loaded it.
  module.getContext()->getOrLoadDialect("stablehlo");
  auto entries = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        [](func::FuncOp function) { return function.isPublic(); });
  for (func::FuncOp function : entries) {
    if (!isa<func::ReturnOp>(function.front().back()))
      return badInput(function.getLoc()) << "expected a function to end in a return";
    bool isMain = entries.size() == 1 || function.getName() == "main";
    if ((isMain && (failed(applyMarks(function, false)) || failed(applyMarks(function, true)))) ||
        failed(partition(function, shardy, *grid)))
      return failure();
  }
  return success();
}

} // namespace tegula::stablehlo
