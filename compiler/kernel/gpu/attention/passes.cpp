// Attention with any work on the rows between its products (see ir/analysis/attention.h).
//
// A tile is a block of queries, whose scores against all keys would not fit in shared memory. So
// each pass over the rows walks the keys in blocks, and computes their scores anew. The pass that
// yields the weights leaves them in the place of the scores, and multiplies them with the values at
// once. No score ever reaches the device's memory.
#include "compiler/kernel/gpu/attention/passes.h"

#include "compiler/kernel/gpu/team.h"
#include "compiler/kernel/gpu/tile_product.h"
#include "compiler/kernel/sum_loop.h"
#include "compiler/schedule/gpu/attention.h"

using namespace mlir;

namespace tegula::gpu {
namespace {

class Passes : AttentionKernel {
public:
  explicit Passes(Emitter &emitter)
      : AttentionKernel(emitter), type_(attention_.weights.factor.getType()),
        schedule_(emitter.follow(
            schedulePasses(emitter.machine(), blockFacts(first_), blockFacts(second_)))),
        workgroup_(emitter, kBlockThreads), team_(workgroup_, schedule_.rows),
        scoring_(TileProduct::create(workgroup_, first_, schedule_.scoring)),
        mixing_(TileProduct::create(workgroup_, second_, schedule_.mixing)),
        blockKeys_(schedule_.scoring.columns), rowStride_(blockKeys_ + schedule_.rows.members),
        scores_(workgroup_.shared(type_, queries() * rowStride_)) {}

  void run() {
    int64_t columns = schedule_.mixing.columns;
    Position grid{first_.batches, ceilDiv(first_.rows, queries()),
                  ceilDiv(second_.columns, columns)};
    emitter_.forEachTile(grid, [&](Position tile) {
      batch_ = tile[0];
      firstQuery_ = tile[1] * queries();
      firstColumn_ = tile[2] * columns;
      mixing_->forEachSum(makePasses(), [&](Index row, Index column, Value sum) {
        finishSum(workgroup_, second_, epilogue_, batch_, firstQuery_ + row, firstColumn_ + column,
                  sum);
      });
    });
  }

private:
  int64_t queries() const { return schedule_.rows.teams; }
  Index ownQuery() const { return clampBelow(firstQuery_ + team_.number(), first_.rows); }

  /// Gives the sums of the second product.
  Values makePasses() {
    VectorBuilder::Scope scope(builder_);
    position_ = first_.positionAt(batch_, ownQuery(), space_.constant(0));
    Row row(emitter_, attention_.rows, position_);

    Values mixed;
    for (const RowPass &pass : planRowPasses(attention_.rows, attention_.weights.operand->get())) {
      size_t totals = pass.sums().size();
      Values carried = row.start(pass);
      if (!pass.results.empty())
        llvm::append_range(carried, mixing_->zeros());
      SmallVector<Type> sums = pass.sums();
      sums.resize(carried.size(), dyn_cast<FloatType>(type_));
      carried = SumLoop(builder_, sums, kProductBlockTerms)
                    .run(ceilDiv(first_.columns, blockKeys_), blockKeys_, carried,
                         [&](Index block, ValueRange before) {
                           return visitKeys(row, pass, block, before);
                         });

      team_.finish(row, pass, ArrayRef(carried).take_front(totals));
      llvm::append_range(mixed, ArrayRef(carried).drop_front(totals));
    }
    return mixed;
  }

  /// Takes and gives the totals of the pass, and then the sums of the second product, if it mixes.
  Values visitKeys(const Row &row, const RowPass &pass, Index block, ValueRange carried) {
    VectorBuilder::Span keys = blockOf(first_.columns, blockKeys_, block);
    computeScores(keys.begin);

    size_t totals = pass.sums().size();
    auto visitKey = [&](Index own, Values &sums) {
      Index key = bounded(keys.begin + own, keys.size);
      Index place = team_.number() * rowStride_ + own;
      Position inner = delinearize(key, attention_.rows.innerSizes());
      generator_.bind(attention_.scores->getResult(0),
                      first_.withInitial(generator_, first_.positionAt(batch_, ownQuery(), key),
                                         builder_.load(scores_, place)));
      row.step(pass, inner, sums);
      if (!pass.results.empty())
        builder_.store(scores_, place, factorAt(position_, inner));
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

  Values mixValues(ValueRange sums, VectorBuilder::Span keys) {
    Factors factors = factorsOf(emitter_, second_, batch_, keys.begin, keys.count);
    auto weight = [&](Index query, Index key) {
      return builder_.load(scores_, query * rowStride_ + key);
    };
    factors.left = {space_.constant(queries()), weight, [](Index, Index) { return Access(); }};
    return mixing_->accumulate(sums, factors, space_.constant(0), firstColumn_);
  }

  /// Of the scores and the weights.
  Type type_;

  PassSchedule schedule_;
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

void emitPasses(Emitter &emitter) {
  Passes(emitter).run();
}

} // namespace tegula::gpu
