// Kernels for two products with work on rows between them (see ir/attention.h).
//
// A tile is a block of queries, whose scores against all keys would not fit in shared memory. So
// each pass over the rows walks the keys in blocks, and computes their scores anew. The pass that
// yields the weights leaves them in the place of the scores, and multiplies them with the values at
// once. A softmax takes three passes. No score ever reaches the device's memory, and since the
// passes run the program's own ops, any mask, bias or kind of softmax means just what it did.
#include "compiler/ir/analysis/attention.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/kernel/gpu/emitters.h"
#include "compiler/kernel/gpu/team_row.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/kernel/sum_loop.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

constexpr int64_t kQueries = 32;
/// The threads of a row. They are within a subgroup on every device.
constexpr int64_t kMembers = kWorkgroupThreads / kQueries;
/// What one query has of a block of scores, and of the result. Wider values take several tiles.
constexpr int64_t kKeyBytes = 256;
constexpr int64_t kValueBytes = 256;

class AttentionEmitter {
public:
  AttentionEmitter(Emitter &emitter, const Attention &attention)
      : emitter_(emitter), builder_(emitter.builder()), generator_(emitter.generator()),
        space_(emitter.space()), attention_(attention), epilogue_(emitter.placeOps()),
        first_(productOf(space_, attention.scores, attention.scoring)),
        second_(mixingProduct(space_, attention, first_)),
        type_(attention.weights.factor.getType()), workgroup_(emitter, kWorkgroupThreads),
        team_(workgroup_, {kMembers, kQueries}),
        scoring_(TileProduct::create(workgroup_, first_, {kQueries, elementsIn(kKeyBytes)})),
        mixing_(TileProduct::create(workgroup_, second_, {kQueries, elementsIn(kValueBytes)})),
        blockKeys_(scoring_->shape().columns), rowStride_(blockKeys_ + kMembers),
        scores_(workgroup_.shared(type_, kQueries * rowStride_)) {}

  void run() {
    int64_t columns = mixing_->shape().columns;
    Position grid{first_.batches, ceilDiv(first_.rows, kQueries),
                  ceilDiv(second_.columns, columns)};
    emitter_.forEachTile(grid, [&](Position tile) {
      batch_ = tile[0];
      firstQuery_ = tile[1] * kQueries;
      firstColumn_ = tile[2] * columns;
      mixing_->forEachSum(makePasses(), [&](Index row, Index column, Value sum) {
        finishSum(workgroup_, second_, epilogue_, batch_, firstQuery_ + row, firstColumn_ + column,
                  sum);
      });
    });
  }

private:
  int64_t elementsIn(int64_t bytes) const {
    return bytes / std::max<int64_t>(elementSizeBytes(type_), sizeof(float));
  }

  Index ownQuery() const { return clampBelow(firstQuery_ + team_.number(), first_.rows); }

  /// Gives the sums of the second product.
  Values makePasses() {
    VectorBuilder::Scope scope(builder_);
    position_ = first_.positionAt(batch_, ownQuery(), space_.constant(0));
    TeamRow row(emitter_, team_, attention_.rows, position_);

    Values mixed;
    for (const RowPass &pass : planRowPasses(attention_.rows, attention_.weights.operand->get())) {
      size_t totals = pass.reductions.size();
      Values carried = row.start(pass);
      if (!pass.results.empty())
        llvm::append_range(carried, mixing_->zeros());
      SmallVector<Type> sums = pass.sums();
      sums.resize(carried.size(), dyn_cast<FloatType>(type_));
      carried = SumLoop(builder_, sums, SumLoop::kProductBlockTerms)
                    .run(ceilDiv(first_.columns, blockKeys_), blockKeys_, carried,
                         [&](Index block, ValueRange before) {
                           return visitKeys(row, pass, block, before);
                         });

      row.finish(pass, ArrayRef(carried).take_front(totals));
      llvm::append_range(mixed, ArrayRef(carried).drop_front(totals));
    }
    return mixed;
  }

  /// Takes and gives the totals of the pass, and then the sums of the second product, if it mixes.
  Values visitKeys(TeamRow &row, const RowPass &pass, Index block, ValueRange carried) {
    VectorBuilder::Span keys = blockOf(first_.columns, blockKeys_, block);
    computeScores(keys.begin);

    size_t totals = pass.reductions.size();
    auto visitKey = [&](Index own, Values &sums) {
      Index key = bounded(keys.begin + own, keys.size);
      Index place = team_.number() * rowStride_ + own;
      Position inner = delinearize(key, attention_.rows.innerSizes());
      generator_.bind(attention_.scores->getResult(0),
                      first_.withInitial(generator_, first_.positionAt(batch_, ownQuery(), key),
                                         builder_.load(scores_, place)));
      row.accumulate(pass, inner, sums);
      if (!pass.results.empty())
        builder_.store(scores_, place, weightAt(inner));
    };
    Values after = team_.loop(keys.count, carried.take_front(totals), pass.sums(), visitKey);
    workgroup_.barrier();

    if (!pass.results.empty())
      llvm::append_range(after, mixValues(carried.drop_front(totals), keys));
    return after;
  }

  void computeScores(Index firstKey) {
    Factors factors =
        factorsOf(emitter_, first_, batch_, space_.constant(0), product(space_, first_.depthSizes));
    Values sums = scoring_->accumulate(scoring_->zeros(), factors, firstQuery_, firstKey);
    scoring_->forEachSum(sums, [&](Index query, Index key, Value sum) {
      builder_.store(scores_, query * rowStride_ + key, sum);
    });
    workgroup_.barrier();
  }

  Value weightAt(ArrayRef<Index> inner) {
    return generator_.bodyValue(attention_.mixing,
                                mixingLoops(space_, attention_, position_, inner),
                                attention_.weights.factor);
  }

  Values mixValues(ValueRange sums, VectorBuilder::Span keys) {
    Factors factors = factorsOf(emitter_, second_, batch_, keys.begin, keys.count);
    auto weight = [&](Index query, Index key) {
      return builder_.load(scores_, query * rowStride_ + key);
    };
    factors.left = {space_.constant(kQueries), weight, [](Index, Index) { return Access(); }};
    return mixing_->accumulate(sums, factors, space_.constant(0), firstColumn_);
  }

  Emitter &emitter_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  IndexSpace &space_;
  const Attention &attention_;
  Placement epilogue_;
  Product first_;
  Product second_;
  /// Of the scores and the weights.
  Type type_;

  Workgroup workgroup_;
  Team team_;
  std::unique_ptr<TileProduct> scoring_;
  std::unique_ptr<TileProduct> mixing_;
  int64_t blockKeys_;
  /// The rows of a warp start in different banks.
  int64_t rowStride_;
  Buffer scores_;

  // The current tile, and the position of this thread's row among the scores.
  Index batch_;
  Index firstQuery_;
  Index firstColumn_;
  Position position_;
};

} // namespace

void emitAttention(Emitter &emitter) {
  Attention attention = attentionOf(emitter);
  AttentionEmitter(emitter, attention).run();
}

} // namespace tegula::gpu
