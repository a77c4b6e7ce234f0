// The ops by which processes work together. builder/exchanges.h has what they are made of.
#include "compiler/import/stablehlo/lowering/combiner.h"
#include "compiler/import/stablehlo/lowering/process_grid.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using format::ExchangeKind;

Tensors lowerEach(const SourceOp &op, ArrayRef<Tensor> operands,
                  function_ref<Tensor(const Tensor &, int64_t)> lower) {
  Tensors results;
  for (auto [number, operand] : llvm::enumerate(operands))
    if (!op.builder.hasFailed())
      results.push_back(lower(operand, static_cast<int64_t>(number)));
  return results;
}

/// With `has_dynamic_root`, the last operand has for each of the others a place in the group.
ArrayRef<Tensor> sentBy(const SourceOp &op) {
  if (!op.attributes.flag("has_dynamic_root"))
    return op.operands;
  const Tensor &roots = op.operands.back();
  if (op.requireKind(roots, kInteger, "the roots") && op.requireRank(roots, 1, "the roots"))
    op.builder.unify(roots.shape.front(), std::ssize(op.operands) - 1,
                     "the numbers of roots and of operands");
  return ArrayRef(op.operands).drop_back();
}

/// An entry for each process, of which this one takes its own.
Size ownEntry(const SourceOp &op, ArrayRef<Size> entries) {
  Size rank = integerAt(op.builder, rankOfProcess(op.builder, std::ssize(entries)));
  return integerAt(op.builder, sliceAt(op.builder, vectorOf(op.builder, entries), 0, rank));
}

Tensors lowerId(const SourceOp &op) {
  ProcessGrid grid = ProcessGrid::of(op);
  bool isReplica = op.source->getName().stripDialect() == "replica_id";
  if (!op.require(hasKind(op.resultElements[0], kInteger), "expected an integer result"))
    return {};
  if ((isReplica ? grid.replicas : grid.partitions) == 1)
    return {filled(op.builder, {}, op.resultElements[0], 0)};

  return {map(op.builder, rankOfProcess(op.builder, grid.size()), [&](Scalar rank) {
    Scalar partitions = rank.constant(static_cast<double>(grid.partitions));
    Scalar id = grid.replicas == 1 ? rank
                : isReplica        ? rank / partitions
                                   : modulo(rank, partitions);
    return convert(id, op.resultElements[0]);
  })};
}

Tensors lowerAllGather(const SourceOp &op) {
  Groups groups = groupsFor(op, ExchangeKind::Gather, rankListsOf(op));
  return lowerEach(op, op.operands, [&](const Tensor &operand, int64_t) {
    int64_t axis = op.attributes.dimension("all_gather_dim", operand.rank());
    if (op.builder.hasFailed())
      return operand;
    return joinParts(op.builder, exchange(op.builder, ExchangeKind::Gather, operand, groups), axis);
  });
}

/// Sends each of the group its part of the operand, and gives the stack of the parts that come in.
Tensor scatterParts(const SourceOp &op, const Tensor &operand, StringRef axisName,
                    const Groups &groups) {
  int64_t axis = op.attributes.dimension(axisName, operand.rank());
  if (op.builder.hasFailed())
    return operand;
  Tensor parts = stackParts(op.builder, operand, axis, groups.size);
  return op.builder.hasFailed() ? operand
                                : exchange(op.builder, ExchangeKind::AllToAll, parts, groups);
}

Tensors lowerAllToAll(const SourceOp &op) {
  Groups groups = groupsFor(op, ExchangeKind::AllToAll, rankListsOf(op));
  op.require(op.attributes.integer("split_count") == groups.size,
             "'split_count' must be the size of a group, which is " + Twine(groups.size));
  return lowerEach(op, op.operands, [&](const Tensor &operand, int64_t) {
    int64_t axis = op.attributes.dimension("concat_dimension", operand.rank());
    Tensor stack = scatterParts(op, operand, "split_dimension", groups);
    return op.builder.hasFailed() ? operand : joinParts(op.builder, stack, axis);
  });
}

Tensors lowerReduceScatter(const SourceOp &op) {
  Groups groups = groupsFor(op, ExchangeKind::AllToAll, rankListsOf(op));
  Combiner combiner(op, op.computation(), 1);
  Tensor stack = scatterParts(op, op.operands[0], "scatter_dimension", groups);
  if (op.builder.hasFailed())
    return {};
  return {convert(op.builder, combiner.fold(stack), op.resultElements[0])};
}

/// All processes gather everything, and each folds the pieces of its own group.
Tensor reduceUnevenly(const SourceOp &op, const Tensor &operand, const RankLists &lists,
                      function_ref<Tensor(const Tensor &)> fold) {
  SmallVector<int32_t> order;
  for (ArrayRef<int32_t> list : lists)
    llvm::append_range(order, list);
  Groups everyone = groupsFor(op, ExchangeKind::Gather, {order});
  if (op.builder.hasFailed())
    return operand;

  Tensor stack = exchange(op.builder, ExchangeKind::Gather, operand, everyone);
  Sizes listOfRank(order.size());
  Tensors totals;
  int64_t first = 0;
  for (ArrayRef<int32_t> list : lists) {
    for (int32_t rank : list)
      listOfRank[rank] = std::ssize(totals);
    Tensor total = fold(sliceAlong(op.builder, stack, 0, first, std::ssize(list)));
    totals.push_back(unsqueeze(op.builder, total, 0));
    first += std::ssize(list);
  }
  return sliceAt(op.builder, join(op.builder, totals, 0), 0, ownEntry(op, listOfRank));
}

Tensors reduceAll(const SourceOp &op, ArrayRef<Tensor> operands,
                  function_ref<Tensor(const Tensor &)> fold) {
  RankLists lists = rankListsOf(op);
  bool isEven =
      llvm::all_equal(llvm::map_range(lists, [](const auto &list) { return list.size(); }));
  Groups groups = isEven ? groupsFor(op, ExchangeKind::Gather, lists) : Groups();
  op.require(operands.size() == op.resultElements.size(), "expected a result for each operand");
  return lowerEach(op, operands, [&](const Tensor &operand, int64_t number) {
    Tensor total = isEven ? allReduce(op.builder, operand, groups, fold)
                          : reduceUnevenly(op, operand, lists, fold);
    return convert(op.builder, total, op.resultElements[number]);
  });
}

/// Also for `collective_reduce`, which promises the result only to a root.
Tensors lowerAllReduce(const SourceOp &op) {
  Combiner combiner(op, op.computation(), 1);
  return reduceAll(op, sentBy(op), [&](const Tensor &stack) { return combiner.fold(stack); });
}

Tensors lowerCrossReplicaSum(const SourceOp &op) {
  op.requireKind(op.operands[0], kNumber, "the operand");
  return reduceAll(op, op.operands, [&](const Tensor &stack) {
    Tensor sum = reduceOver(op.builder, Reduction::Sum, widened(op.builder, stack), {0});
    return convert(op.builder, squeeze(op.builder, sum, {0}), stack.element);
  });
}

/// For a broadcast or a permute. A process that is sent nothing gets zeros.
Tensors send(const SourceOp &op, ExchangeKind kind) {
  Groups groups = groupsFor(op, kind, rankListsOf(op));
  return lowerEach(op, op.operands, [&](const Tensor &operand, int64_t) {
    if (groups.ranks.empty())
      return filled(op.builder, operand.shape, operand.element, 0);
    return ProcessGrid::of(op).size() == 1 ? operand : exchange(op.builder, kind, operand, groups);
  });
}

Tensors lowerPermute(const SourceOp &op) {
  return send(op, ExchangeKind::Permute);
}

Tensors lowerBroadcast(const SourceOp &op) {
  if (!op.attributes.flag("has_dynamic_root"))
    return send(op, ExchangeKind::Broadcast);

  Groups groups = groupsFor(op, ExchangeKind::Gather, rankListsOf(op));
  return lowerEach(op, sentBy(op), [&](const Tensor &operand, int64_t number) {
    Size root = integerAt(op.builder, op.operands.back(), number);
    op.builder.check(op.builder.isWithin(root, groups.size), "a group has no root {0}", {root});
    Tensor stack = exchange(op.builder, ExchangeKind::Gather, operand, groups);
    return op.builder.hasFailed() ? operand : sliceAt(op.builder, stack, 0, root);
  });
}

} // namespace

void addCollectiveRules(RuleTable &table) {
  table.add({
      {"stablehlo.replica_id", lowerId, 0},
      {"stablehlo.partition_id", lowerId, 0},
      {"stablehlo.all_gather", lowerAllGather, atLeast(1), Moves, atLeast(1)},
      {"stablehlo.all_to_all", lowerAllToAll, atLeast(1), Moves, atLeast(1)},
      {"stablehlo.all_reduce", lowerAllReduce, atLeast(1), Computes, atLeast(1), 1},
      {"stablehlo.collective_reduce", lowerAllReduce, atLeast(1), Computes, atLeast(1), 1},
      {"stablehlo.cross-replica-sum", lowerCrossReplicaSum, 1},
      {"stablehlo.reduce_scatter", lowerReduceScatter, 1, Computes, 1, 1},
      {"stablehlo.collective_broadcast", lowerBroadcast, atLeast(1), Computes, atLeast(1)},
      {"stablehlo.collective_permute", lowerPermute, 1},
  });
}

} // namespace tegula::stablehlo
