// Lets all updates of a scatter that may collide run side by side, with no atomics.
//
// A *row* is the updates that differ only in their columns, which they keep in the target. Rows are
// sorted stably by where they go, so those that collide make a *segment*, in their first order. One
// row of each segment stands for it in a new scatter, in which nothing collides:
//
//   - If updates replace the old elements, it is the last, and the others are never read.
//   - Otherwise it is the first, and its combiner walks the segment.
//   - If the combiner is associative, that walk takes long steps. Each aligned block of rows that
//     lies within one segment has been combined ahead, and so has each such block of blocks.
#include "compiler/graph/parallel/sort_updates.h"

#include "compiler/graph/parallel/laws.h"
#include "compiler/graph/parallel/parallel.h"
#include "compiler/graph/parallel/writer.h"
#include "compiler/ir/dialect/shapes.h"
#include "compiler/schedule/gpu/lines.h"

using namespace mlir;

namespace tegula {
namespace parallel {
namespace {

using gpu::kUpdatesInBlock;

/// A sum in a narrow float may round this often (docs/numerics.md).
constexpr int64_t kMostNarrowInOrder = 4;

template <typename T>
SmallVector<T> pick(const SmallVector<T> &all, ArrayRef<unsigned> some) {
  return llvm::map_to_vector(some, [&](unsigned dimension) { return all[dimension]; });
}

class UpdateSorter {
public:
  explicit UpdateSorter(tg::ScatterOp scatter)
      : scatter_(scatter), writer_(scatter), position_(scatter.getPosition().front()),
        combiner_(scatter.getCombiner().front()), updates_(scatter.getUpdates()),
        sizes_(sizesOf(writer_, updates_.front())), totals_(elementTypesOf(scatter.getTargets())),
        isAssociative_(isPlainCombiner(combiner_)),
        replaces_(llvm::all_of(combiner_.getArguments().take_front(totals_.size()),
                               [](Value old) { return old.use_empty(); })),
        widens_(isAssociative_ && totals_.size() == 1 && isa<arith::AddFOp>(combiner_.front()) &&
                totals_[0].getIntOrFloatBitWidth() < 32) {
    if (widens_)
      totals_[0] = writer_.getF32Type();
    SmallVector<unsigned> ordered;
    for (BlockArgument index : position_.getArguments()) {
      bool isColumn = index.hasOneUse() && *index.user_begin() == position_.getTerminator();
      if (!llvm::is_contained(scatter.getParallelDimensions(), index.getArgNumber()))
        ordered.push_back(index.getArgNumber());
      else
        (isColumn ? columns_ : rows_).push_back(index.getArgNumber());
    }
    // Rows that differ in a parallel dimension never collide, so each batch is sorted by itself.
    batches_ = writer_.product(pick(sizes_, rows_));
    inBatch_ = writer_.product(pick(sizes_, ordered));
    llvm::append_range(rows_, ordered);
  }

  void run() {
    Values targets = staticSize(inBatch_) ? Values(scatter_.getTargets()) : applyIfFew();
    count_ = writer_.product({batches_, inBatch_});
    sortRows();
    for (int64_t level = isAssociative_ ? gpu::levelsOfBlocks(staticSize(inBatch_)) : 0; level > 0;
         --level)
      combineBlocks();
    scatter_->replaceAllUsesWith(scatterSegments(targets));
    scatter_.erase();
  }

private:
  /// Of a dynamic number of updates, a few go through the scatter as it was. Either way has no
  /// elements when the other is taken, which spares the target a branch.
  Values applyIfFew() {
    Term areFew =
        writer_.term(inBatch_) <= (widens_ ? kMostNarrowInOrder : gpu::kMostUpdatesInOrder);
    inBatch_ = select(areFew, 0, writer_.term(inBatch_)).value();
    unsigned dimension = rows_.back();
    Size few = select(areFew, writer_.term(sizes_[dimension]), 0).value();

    Values operands = scatter_.getTargets();
    for (Value update : updates_)
      operands.push_back(writer_.truncate(update, dimension, few));
    Operation *copy = writer_.clone(*scatter_);
    copy->setOperands(operands);
    return copy->getResults();
  }

  /// The position among the updates.
  Terms updateAt(Term row, ArrayRef<Term> columns) {
    Terms position(sizes_.size(), row);
    for (auto [dimension, index] :
         llvm::zip_equal(rows_, writer_.delinearize(row, pick(sizes_, rows_))))
      position[dimension] = index;
    for (auto [dimension, index] : llvm::zip_equal(columns_, columns))
      position[dimension] = index;
    return position;
  }

  /// Whether the update is kept, and then where it goes.
  Values destinationOf(const Terms &update) {
    return writer_.call(position_,
                        llvm::map_to_vector(update, [](Term index) { return index.value(); }));
  }

  Type integerFor(ArrayRef<Size> sizes) {
    return writer_.getIntegerType(staticProduct(sizes).value_or(INT64_MAX) <= INT32_MAX ? 32 : 64);
  }

  /// A row's key is the number of the target's row that it goes to, or -1 if it is dropped.
  void sortRows() {
    Sizes target = sizesOf(writer_, scatter_.getTargets().front());
    for (unsigned column : columns_)
      target[position_.getArgument(column).use_begin()->getOperandNumber() - 1] =
          writer_.getIndexAttr(1);

    Sizes sizes{batches_, inBatch_};
    auto keyOf = [&](const Terms &row) {
      Terms columns(columns_.size(), writer_.number(0));
      Values destination = destinationOf(updateAt(writer_.linearize(row, sizes), columns));
      Terms position = llvm::map_to_vector(ValueRange(destination).drop_front(),
                                           [&](Value index) { return writer_.term(index); });
      Term key = select(writer_.term(destination.front()), writer_.linearize(position, target), -1);
      return Values{writer_.convertIndex(key.value(), integerFor(target)).value()};
    };
    auto numberOf = [&](const Terms &row) {
      Value number = writer_.linearize(row, sizes).value();
      return Values{writer_.convertIndex(number, integerFor(sizes)).value()};
    };
    Values inputs = writer_.generate(sizes, keyOf);
    inputs.append(writer_.generate(sizes, numberOf));

    auto sort = tg::SortOp::create(writer_, ValueRange(inputs).getTypes(), inputs, 1);
    Types types = elementTypesOf(inputs);
    writer_.fill(sort.getComparator(), {types[0], types[0], types[1], types[1]}, [&](ValueRange x) {
      Term left = writer_.term(x[0]);
      return Values{(left < left.with(x[1])).value()};
    });
    keys_ = writer_.reshape(sort.getResult(0), count_);
    order_ = writer_.reshape(sort.getResult(1), count_);
  }

  /// `place` counts the sorted rows. Outside them there is no key.
  Term keyAt(Term place) {
    Term isInside = place >= 0;
    isInside = isInside & (place < writer_.term(count_));
    Term key = place.with(writer_.extract(keys_, select(isInside, place, 0)).front());
    return select(isInside, key, -1);
  }

  Terms updateSortedTo(Term place, ArrayRef<Term> columns) {
    Value row = writer_.extract(order_, place).front();
    return updateAt(writer_.convertIndex(row, writer_.getIndexType()), columns);
  }

  /// The rows in a block of that level. Level 0 has the rows themselves.
  static int64_t spanOf(size_t level) {
    return level == 0 ? 1 : kUpdatesInBlock * spanOf(level - 1);
  }

  Values loadBlock(size_t level, Term block, ArrayRef<Term> columns) {
    if (level > 0)
      return writer_.extract(levels_[level - 1], joined<Term>({block}, columns));
    return widen(writer_.extract(updates_, updateSortedTo(block, columns)));
  }

  Values widen(Values elements) {
    if (widens_)
      elements[0] = arith::ExtFOp::create(writer_, totals_[0], elements[0]);
    return elements;
  }

  Values combine(const Values &totals, const Values &next) {
    if (widens_)
      return {arith::AddFOp::create(writer_, totals[0], next[0])};
    return writer_.call(combiner_, joined(totals, next));
  }

  /// Adds a level. What a block holds that is not within one segment is never read.
  void combineBlocks() {
    size_t below = levels_.size();
    int64_t span = spanOf(below + 1);
    Sizes sizes =
        joined<Size>({writer_.compute<arith::DivSIOp>(count_, span)}, pick(sizes_, columns_));
    levels_.push_back(writer_.generate(sizes, [&](const Terms &position) {
      ArrayRef<Term> columns = ArrayRef(position).drop_front();
      auto combineAll = [&] {
        Term first = position[0] * kUpdatesInBlock;
        Values start = loadBlock(below, first, columns);
        return writer_.repeat(writer_.number(kUpdatesInBlock - 1), start, [&](ValueRange state) {
          return combine(state.drop_front(),
                         loadBlock(below, first + first.with(state.front()) + 1, columns));
        });
      };
      Term key = keyAt(position[0] * span);
      Term isWithin = key == keyAt(position[0] * span + (span - 1));
      return writer_.branch(isWithin & (key >= 0), combineAll,
                            [&] { return writer_.zeros(totals_); });
    }));
  }

  /// The largest block of the segment `key` that starts at `place`, and then the place after it.
  Values takeBlock(size_t level, Term key, Term place, ArrayRef<Term> columns) {
    int64_t span = spanOf(level);
    auto take = [&] {
      Values block = loadBlock(level, place >> llvm::Log2_64(span), columns);
      return joined(block, (place + span).value());
    };
    if (level == 0)
      return take();
    Term fits = (place & (span - 1)) == 0;
    fits = fits & (keyAt(place + (span - 1)) == key);
    return writer_.branch(fits, take, [&] { return takeBlock(level - 1, key, place, columns); });
  }

  Values walkSegment(const Values &old, Term first, ArrayRef<Term> columns) {
    Term key = keyAt(first);
    auto goesOn = [&](ValueRange state) { return keyAt(first.with(state.back())) == key; };
    auto step = [&](ValueRange state) {
      Values block = takeBlock(levels_.size(), key, first.with(state.back()), columns);
      Value after = block.pop_back_val();
      return joined(combine(state.drop_back(), block), after);
    };
    Values totals = writer_.repeatWhile(joined(widen(old), first.value()), goesOn, step);
    totals.pop_back();
    if (widens_)
      totals[0] = arith::TruncFOp::create(writer_, old[0].getType(), totals[0]);
    return totals;
  }

  /// Its updates are their own numbers, by which the combiner finds its segment.
  ValueRange scatterSegments(const Values &targets) {
    Sizes sizes = joined<Size>({count_}, pick(sizes_, columns_));
    Values numbers = writer_.generate(sizes, [&](const Terms &position) {
      Value number = writer_.linearize(position, sizes).value();
      return Values{writer_.convertIndex(number, writer_.getI64Type()).value()};
    });
    numbers.resize(targets.size(), numbers.front());
    auto op = tg::ScatterOp::create(writer_, ValueRange(targets).getTypes(), targets, numbers,
                                    llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes))));

    Types indices(sizes.size(), writer_.getIndexType());
    writer_.fill(op.getPosition(), indices, [&](ValueRange arguments) {
      Terms own = llvm::map_to_vector(arguments, [&](Value index) { return writer_.term(index); });
      Values destination = destinationOf(updateSortedTo(own[0], ArrayRef(own).drop_front()));
      Term key = keyAt(own[0]);
      Term standsForSegment = key != keyAt(own[0] + (replaces_ ? 1 : -1));
      destination.front() = (standsForSegment & (key >= 0)).value();
      return destination;
    });
    Types elements = joined(elementTypesOf(targets), elementTypesOf(numbers));
    writer_.fill(op.getCombiner(), elements, [&](ValueRange arguments) {
      Values old = arguments.take_front(targets.size());
      Terms own = writer_.delinearize(
          writer_.convertIndex(arguments.back(), writer_.getIndexType()), sizes);
      ArrayRef<Term> columns = ArrayRef(own).drop_front();
      return replaces_ ? combine(old, loadBlock(0, own[0], columns))
                       : walkSegment(old, own[0], columns);
    });
    return op.getResults();
  }

  tg::ScatterOp scatter_;
  Writer writer_;
  Block &position_;
  Block &combiner_;
  Values updates_;
  Sizes sizes_;
  /// The types that updates are combined in.
  Types totals_;
  bool isAssociative_;
  bool replaces_;
  /// Whether it is a sum of narrow floats, which is kept in f32 and rounded once.
  bool widens_;
  /// Dimensions of the updates. Those of the rows start with those that number the batches.
  SmallVector<unsigned> rows_;
  SmallVector<unsigned> columns_;
  /// Numbers of rows.
  Size batches_;
  Size inBatch_;
  Size count_;
  /// For each sorted row: its key, and the number that it had.
  Value keys_;
  Value order_;
  /// The totals of the blocks of each level from 1 on.
  SmallVector<Values> levels_;
};

} // namespace

bool hasManyInOrder(tg::ScatterOp scatter) {
  ArrayRef<int64_t> shape = tensorType(scatter.getUpdates().front()).getShape();
  int64_t steps = 1;
  for (auto [dimension, size] : llvm::enumerate(shape))
    if (!llvm::is_contained(scatter.getParallelDimensions(), dimension) &&
        (ShapedType::isDynamic(size) || llvm::MulOverflow(steps, size, steps)))
      steps = INT64_MAX;
  return steps > gpu::kMostUpdatesInOrder && !llvm::is_contained(shape, 0);
}

} // namespace parallel

LogicalResult sortUpdates(ModuleOp module, const Machine &machine) {
  if (!machine.isGpu())
    return success();
  module.walk([&](tg::ScatterOp scatter) {
    if (parallel::hasManyInOrder(scatter))
      parallel::UpdateSorter(scatter).run();
  });
  return success();
}

} // namespace tegula
