// `ragged_all_to_all`, by which a mixture of experts sends each process another number of rows.
//
// An exchange has pieces of one size, so each process gathers the whole operands of its group. It
// is sent only the entries that are about it, and by those each row of its output finds its source.
#include "compiler/import/stablehlo/lowering/process_grid.h"

using namespace mlir;

namespace tegula::stablehlo {
namespace {

using format::ExchangeKind;

/// Runs of rows: each has a sender along the first dimension, which may send several.
struct Runs {
  Tensor sources;
  Tensor lengths;
  Tensor targets;
};

void checkInside(GraphBuilder &builder, const Tensor &firsts, const Tensor &lengths, Size rows) {
  for (double end : {0, 1}) {
    Tensor bounds = apply(builder, {firsts, lengths}, [&](Elements run) {
      return select(run[1] > 0, run[0] + run[1] * end, run[0].constant(0));
    });
    checkIndices(builder, bounds, 0, rows + 1);
  }
}

/// For each row of the output: its row among all that were gathered, or -1.
Tensor sourcesOfRows(GraphBuilder &builder, const Runs &runs, Size sentRows, Size outputRows) {
  Type element = runs.sources.element;
  auto step = [&](Elements found, Elements run) -> Scalars {
    Scalar along = numberOf(builder, loopIndex(builder, 0), element) - run[2];
    Scalar row = numberOf(builder, loopIndex(builder, 1) * sentRows, element) + run[0] + along;
    Scalar none = row.constant(-1);
    return {combine(Reduction::Maximum, found[0],
                    select(along < 0, none, select(along < run[1], row, none)))};
  };
  return reduce(builder, {outputRows, runs.sources.shape[0], runs.sources.shape[1]},
                {readAlong(runs.sources, {1, 2}), readAlong(runs.lengths, {1, 2}),
                 readAlong(runs.targets, {1, 2})},
                filled(builder, {outputRows}, element, -1), {0}, step)[0];
}

Tensors lowerRaggedAllToAll(const SourceOp &op) {
  GraphBuilder &builder = op.builder;
  const Tensor &sent = op.operands[0];
  const Tensor &output = op.operands[1];
  op.requireSameElement(sent, output);
  op.require(sent.rank() > 0 && sent.rank() == output.rank(), "expected rows of one rank");
  for (const Tensor &entries : llvm::drop_begin(op.operands, 2))
    if (op.requireKind(entries, kInteger, "an offset or a size"))
      op.requireRank(entries, 1, "the offsets and sizes");

  SourceOp configured = op;
  configured.attributes = op.attributes.fields(
      op.attributes.get("mhlo.backend_config") ? "mhlo.backend_config" : "backend_config");
  Groups groups = groupsFor(op, ExchangeKind::Gather, rankListsOf(configured));
  if (builder.hasFailed())
    return {};
  builder.unify(ArrayRef(sent.shape).drop_front(), ArrayRef(output.shape).drop_front(), "the rows");
  Shape entries = op.commonShape(ArrayRef(op.operands).drop_front(2));
  divideEvenly(builder, entries.front(), groups.size);
  if (builder.hasFailed())
    return {};

  auto receive = [&](const Tensor &own) {
    Tensor wide = convert(builder, reshape(builder, own, entries), builder.getI64Type());
    return exchange(builder, ExchangeKind::AllToAll, stackParts(builder, wide, 0, groups.size),
                    groups);
  };
  Runs runs{receive(op.operands[2]), receive(op.operands[3]), receive(op.operands[4])};
  Tensor rows = joinParts(builder, exchange(builder, ExchangeKind::Gather, sent, groups), 0);
  checkInside(builder, runs.sources, runs.lengths, sent.shape[0]);
  checkInside(builder, runs.targets, runs.lengths, output.shape[0]);

  Tensor sources = sourcesOfRows(builder, runs, sent.shape[0], output.shape[0]);
  return {
      map(builder, output.shape, {readAlong(sources, {0}), readInOrder(output)}, [&](Elements own) {
        Sizes position = loopIndices(builder, output.rank());
        auto take = [&]() -> Scalars {
          position[0] = positionOf(own[0], rows.shape[0]);
          return {extract(builder, rows, position)};
        };
        return builder.branch(own[0] < 0, [&]() -> Scalars { return {own[1]}; }, take)[0];
      })};
}

} // namespace

void addRaggedExchangeRules(RuleTable &table) {
  table.add(Rule{"@ragged_all_to_all", lowerRaggedAllToAll, 6});
}

} // namespace tegula::stablehlo
