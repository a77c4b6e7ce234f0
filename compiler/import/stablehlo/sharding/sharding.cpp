#include "compiler/import/stablehlo/sharding/sharding.h"

#include "compiler/import/stablehlo/sharding/signature.h"
#include "compiler/import/stablehlo/wrappers.h"
#include "compiler/ir/dialect/diagnostics.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

constexpr StringLiteral kPartitionedAttr = "tegula.partitioned";
/// What XLA's partitioner leaves on a module.
constexpr StringLiteral kArgumentMarksAttr = "mhlo.spmd_parameters_shardings";
constexpr StringLiteral kResultMarksAttr = "mhlo.spmd_output_sharding";

/// Moves XLA's marks to the arguments and results, which may still be tuples.
LogicalResult applyMarks(ModuleOp module, func::FuncOp function) {
  if (Attribute marks = module->getAttr(kArgumentMarksAttr)) {
    auto list = dyn_cast<ArrayAttr>(marks);
    SmallVector<Attribute> each(list ? list.getValue() : ArrayRef<Attribute>());
    if (each.size() == 1)
      each = function.getNumArguments() == 1
                 ? each
                 : shardingsOfLeaves(each[0], function.getNumArguments());
    if (each.size() != function.getNumArguments())
      return badInput(module.getLoc()) << "expected " << kArgumentMarksAttr << " to list "
                                       << function.getNumArguments() << " shardings";
    for (auto [number, text] : llvm::enumerate(each))
      function.setArgAttr(number, kXlaShardingAttr, text);
  }

  if (Attribute mark = module->getAttr(kResultMarksAttr)) {
    size_t count = function.getNumResults();
    bool isOneTuple = count == 1 && isa<TupleType>(function.getResultTypes()[0]);
    SmallVector<Attribute> each = isOneTuple ? SmallVector{mark} : shardingsOfLeaves(mark, count);
    for (auto [number, text] : llvm::enumerate(each))
      function.setResultAttr(number, kXlaShardingAttr, text);
  }
  return success();
}

LogicalResult describePartitioned(func::FuncOp function, ProcessGrid grid) {
  for (const Port &port : Port::allOf(function)) {
    FailureOr<XlaSharding> sharding = XlaSharding{Distribution::whole(port.type())};
    if (Attribute text = port.attribute(kXlaShardingAttr))
      sharding = parseXlaSharding(text, port.type(), grid.partitions, function.getLoc());
    if (failed(sharding))
      return failure();
    describeShards(port, sharding->distribution, sharding->manual, grid);
  }
  return success();
}

} // namespace

LogicalResult partitionAmongProcesses(ModuleOp module) {
  FailureOr<ProcessGrid> grid = ProcessGrid::of(module);
  if (failed(grid) || grid->size() == 1)
    return grid;

  auto entries = llvm::filter_to_vector(module.getOps<func::FuncOp>(),
                                        [](func::FuncOp function) { return function.isPublic(); });
  bool isMarked = module->hasAttr(kArgumentMarksAttr) || module->hasAttr(kResultMarksAttr);
  for (func::FuncOp function : entries)
    if ((entries.size() == 1 || function.getName() == "main") &&
        failed(applyMarks(module, function)))
      return failure();
  if (failed(flattenTuples(module)))
    return failure();

  for (func::FuncOp function : entries) {
    if (isMarked || module->hasAttr(kPartitionedAttr) || grid->partitions == 1) {
      if (failed(describePartitioned(function, *grid)))
        return failure();
      continue;
    }
    bool hasShardings = llvm::any_of(Port::allOf(function), [](const Port &port) {
      return port.attribute(kXlaShardingAttr) || port.attribute("sdy.sharding");
    });
    if (hasShardings)
      return badInput(function.getLoc()) << "expected a program that is already partitioned";
    for (const Port &port : Port::allOf(function))
      describeShards(port, Distribution::whole(port.type()),
                     Cut(grid->partitions, grid->partitions, std::identity()), *grid);
  }
  return success();
}

} // namespace tegula::stablehlo
