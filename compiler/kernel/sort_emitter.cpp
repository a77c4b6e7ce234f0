// Kernels that sort: a bottom-up merge sort of each line, in the worker's scratch.
//
// Only the keys (see sort_keys.h) and the original index of each element move during the passes.
// The results are gathered by that index at the end. A merge takes from its right run only where
// that element goes strictly first, which keeps the sort stable. It selects instead of branching,
// since no predictor can guess a comparison. Whatever the comparator answers, even if that is no
// order at all, each result is a permutation of its input.
#include "compiler/ir/ops.h"
#include "compiler/kernel/lines.h"
#include "compiler/kernel/region_evaluator.h"
#include "compiler/kernel/sort_keys.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {
namespace {

/// A guess, as for the map emitter, but each element is visited in every pass.
constexpr int64_t kTileElements = 512;
constexpr int64_t kAssumedLength = 256;
constexpr int64_t kMostPasses = 63;

/// Copies the comparator into `copy`, with the pairs of `keys` in the place of its arguments.
void rewriteOnKeys(Block &comparator, ArrayRef<SortKey> keys, Block &copy) {
  IRMapping mapping;
  for (const SortKey &key : keys)
    for (Value side : {key.left, key.right})
      mapping.map(side, copy.addArgument(side.getType(), side.getLoc()));

  // What led up to the keys is copied too, but nothing needs it, so it is never evaluated.
  for (Operation &op : comparator)
    if (op.getNumResults() != 1 || !mapping.contains(op.getResult(0)))
      copy.push_back(op.clone(mapping));
}

class SortEmitter {
public:
  using Values = VectorBuilder::Values;

  explicit SortEmitter(Emitter &emitter)
      : emitter_(emitter), space_(emitter.space()), builder_(emitter.builder()),
        generator_(emitter.generator()), sort_(cast<tg::SortOp>(emitter.seed())),
        lines_(space_, sort_.getInputs().front(), sort_.getDimension()), length_(lines_.length()),
        keys_(findSortKeys(sort_.getComparator().front())) {
    rewriteOnKeys(sort_.getComparator().front(), keys_, keyComparator_);
  }

  void emit() {
    builder_.setWidth(widthFor(emitter_, length_));
    for (const SortKey &key : keys_)
      columns_.push_back(emitter_.scratch(key.left.getType(), length_ * 2));
    columns_.push_back(emitter_.scratch(builder_.getIndexType(), length_ * 2));
    Index passes = countPasses();

    Index count = lines_.outer() * lines_.inner();
    int64_t length = std::max<int64_t>(length_.constant().value_or(kAssumedLength), 1);
    int64_t tileLines = std::max<int64_t>(kTileElements / length, 1);
    emitter_.forEachTile({ceilDiv(count, tileLines)}, [&](Position tile) {
      VectorBuilder::Span span = blockOf(count, tileLines, tile[0]);
      builder_.loop(span.count, [&](Index step) {
        line_ = delinearize(bounded(span.begin + step, count), {lines_.outer(), lines_.inner()});
        forEachElement([&](Index along) { storeKeys(along); });
        builder_.loop(passes, [&](Index pass) { mergeRuns(pass); });
        forEachElement([&](Index along) { storeResults(along, halfOf(passes)); });
      });
    });
  }

private:
  Value isLess(Index left, Index right) {
    Value first = builder_.valueOf(left);
    return arith::CmpIOp::create(builder_, arith::CmpIPredicate::slt, first,
                                 builder_.valueOf(right));
  }

  Index oneIf(Value condition) {
    return space_.variable(
        arith::IndexCastUIOp::create(builder_, builder_.getIndexType(), condition),
        /*isNonNegative=*/true);
  }

  Index powerOfTwo(Index exponent) {
    Value one = builder_.valueOf(space_.constant(1));
    return space_.variable(arith::ShLIOp::create(builder_, one, builder_.valueOf(exponent)),
                           /*isNonNegative=*/true);
  }

  /// The base 2 logarithm of the length, rounded up.
  Index countPasses() {
    if (std::optional<int64_t> length = length_.constant())
      return space_.constant(llvm::Log2_64_Ceil(std::max<int64_t>(*length, 1)));

    Value none = builder_.zero(builder_.getIndexType());
    Values count =
        builder_.loop(space_.constant(kMostPasses), none, [&](Index pass, ValueRange sum) {
          Index more = oneIf(isLess(powerOfTwo(pass), length_));
          return Values{builder_.valueOf(builder_.indexOf(sum.front()) + more)};
        });
    return space_.variable(count.front(), /*isNonNegative=*/true);
  }

  /// Where the elements are after so many passes. Each goes from one half of a column to the other.
  Index halfOf(Index passes) { return mod(passes, 2) * length_; }

  Position positionAt(Index along) { return lines_.position(line_[0], along, line_[1]); }

  void forEachElement(function_ref<void(Index)> body) {
    builder_.vectorLoop({space_.constant(0), length_, length_}, body);
  }

  void storeKeys(Index along) {
    Values wanted = llvm::map_to_vector(keys_, [](const SortKey &key) { return key.left; });
    RegionEvaluator evaluator(generator_);
    evaluator.run(sort_.getComparator().front(), wanted, [&](BlockArgument argument) {
      Value input = sort_.getInputs()[argument.getArgNumber() / 2];
      return Element{generator_.element(input, positionAt(along)), {}};
    });

    Values values = evaluator.valuesOf(wanted);
    values.push_back(builder_.valueOf(along));
    for (auto [column, value] : llvm::zip_equal(columns_, values))
      builder_.store(column, along, value);
  }

  void storeResults(Index along, Index half) {
    Index origin = bounded(builder_.indexOf(builder_.load(columns_.back(), half + along)), length_);
    for (unsigned number = 0; number < sort_.getNumResults(); ++number)
      storeSeedResult(emitter_, number, positionAt(along), [&] {
        return generator_.element(sort_.getInputs()[number], positionAt(origin));
      });
  }

  void mergeRuns(Index pass) {
    Index run = powerOfTwo(pass);
    builder_.loop(floorDiv(length_ + run * 2 - 1, run * 2), [&](Index pair) {
      Index begin = pair * run * 2;
      Index middle = min(begin + run, length_);
      Index end = min(begin + run * 2, length_);
      merge(halfOf(pass), halfOf(pass + 1), begin, middle, end);
    });
  }

  void merge(Index from, Index to, Index begin, Index middle, Index end) {
    Values heads{builder_.valueOf(begin), builder_.valueOf(middle)};
    builder_.loop(end - begin, heads, [&](Index step, ValueRange current) {
      Index left = builder_.indexOf(current[0]);
      Index right = builder_.indexOf(current[1]);

      // A run that has ended still shows an element of the line, which is compared and ignored.
      Values lefts = loadColumns(from + min(left, end - 1));
      Values rights = loadColumns(from + min(right, end - 1));
      Value isAhead = goesFirst(rights, lefts);
      Value wins = arith::OrIOp::create(builder_, isAhead, isLess(middle - 1, left));
      Value takesRight = arith::AndIOp::create(builder_, wins, isLess(right, end));

      for (auto [column, ofLeft, ofRight] : llvm::zip_equal(columns_, lefts, rights))
        builder_.store(column, to + begin + step,
                       arith::SelectOp::create(builder_, takesRight, ofRight, ofLeft));
      Index taken = oneIf(takesRight);
      return Values{builder_.valueOf(left + 1 - taken), builder_.valueOf(right + taken)};
    });
  }

  Values loadColumns(Index offset) {
    return llvm::map_to_vector(columns_,
                               [&](Buffer column) { return builder_.load(column, offset); });
  }

  Value goesFirst(ValueRange one, ValueRange other) {
    Values arguments;
    for (size_t key = 0; key < keys_.size(); ++key)
      arguments.append({one[key], other[key]});
    return RegionEvaluator(generator_).run(keyComparator_, arguments).front();
  }

  Emitter &emitter_;
  IndexSpace &space_;
  VectorBuilder &builder_;
  ElementGenerator &generator_;
  tg::SortOp sort_;
  Lines lines_;
  Index length_;
  SmallVector<SortKey> keys_;
  Block keyComparator_;
  /// One for each key, and the last for the original indices.
  SmallVector<Buffer> columns_;
  /// The outer and the inner index of the current line.
  Position line_;
};

} // namespace

void emitSort(Emitter &emitter) {
  SortEmitter(emitter).emit();
}

} // namespace tegula
