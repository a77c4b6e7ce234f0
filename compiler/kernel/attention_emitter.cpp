// Kernels for two products with work on rows between them (see ir/attention.h).
//
// A tile is a block of queries. Their scores against all keys go to scratch, the row passes turn
// them into weights where they lie, and the second product reads them from there. So the scores
// never leave the cache, and since the passes run the program's own ops in its own order, any mask,
// bias or kind of softmax means just what it did, NaNs included.
#include "compiler/ir/attention.h"
#include "compiler/ir/index_maps.h"
#include "compiler/ir/shapes.h"
#include "compiler/kernel/block_product.h"
#include "compiler/kernel/emitter.h"
#include "compiler/kernel/row_passes.h"

#include <mlir/IR/TypeUtilities.h>

using namespace mlir;

namespace tegula {
namespace {

/// The second product, with the batches and rows of the first.
Product mixingProduct(Emitter &emitter, const Attention &attention, const Product &scores) {
  IndexSpace &space = emitter.space();
  Position sizes = loopSizes(space, attention.mixing);
  Position valueSizes = pick(sizes, attention.values.loops);
  Index columns = product(space, valueSizes);

  auto loopsAt = [=, &space, &attention](Index batch, Index row, Index column,
                                         ArrayRef<Index> key) {
    Index zero = space.constant(0);
    Position depth(scores.depthSizes.size(), zero);
    Position query = resultPosition(space, scores.generic->getResult(0),
                                    scores.loopsAt(batch, row, zero, depth));
    Position loops = mixingLoops(space, attention, query, key);
    assign(loops, attention.values.loops, delinearize(bounded(column, columns), valueSizes));
    return loops;
  };
  return {attention.mixing,
          attention.weights,
          attention.values,
          scores.batches,
          scores.rows,
          columns,
          Position(attention.rows.innerSizes()),
          loopsAt};
}

} // namespace

void emitAttention(Emitter &emitter) {
  IndexSpace &space = emitter.space();
  VectorBuilder &builder = emitter.builder();
  SmallVector<Operation *> ops(llvm::make_pointer_range(emitter.kernel().front()));
  std::optional<Attention> attention = matchAttention(space, ops, emitter.seed());
  if (!attention)
    llvm::reportFatalInternalError("a kernel was fused as attention and is none");
  Placement epilogue = emitter.placeOps();

  Product first = productOf(space, attention->scores, attention->scoring);
  Product second = mixingProduct(emitter, *attention, first);
  int64_t blockRows = attentionBlockRows(
      emitter.target(),
      {.batch = first.batches.constant(),
       .rows = first.rows.constant(),
       .columns = first.columns.constant(),
       .sumBytes = elementSizeBytes(getElementTypeOrSelf(first.generic.getResult(0)))});
  BlockProduct scores(emitter, first, blockRows);
  BlockProduct mixed(emitter, second, blockRows, scores.sums());
  Value weights = attention->weights.operand->get();
  RowPasses passes(emitter, attention->rows, weights);

  auto whole = [&](Index size) { return VectorBuilder::Span{space.constant(0), size, size}; };
  emitter.forEachTile({first.batches, ceilDiv(first.rows, blockRows)}, [&](Position tile) {
    VectorBuilder::Span queries = blockOf(first.rows, blockRows, tile[1]);
    scores.multiply(tile[0], queries, whole(first.columns));

    builder.setWidth(emitter.interleavedWidth(builder.width(), first.columns));
    builder.loop(queries.count, [&](Index step) {
      Index query = queries.begin + step;
      Position outer = scores.position(query, space.constant(0));
      auto storeWeight = [&](unsigned, Index key, ArrayRef<Index> inner) {
        Position loops = mixingLoops(space, *attention, outer, inner);
        builder.store(
            scores.sums().buffer, step * scores.sums().rowStride + key,
            emitter.generator().bodyValue(attention->mixing, loops, attention->weights.factor));
      };
      passes.emitRow(outer, storeWeight, [&](Index key) { return scores.element(query, key); });
    });

    mixed.multiply(tile[0], queries, whole(second.columns), &epilogue);
  });
}

} // namespace tegula
