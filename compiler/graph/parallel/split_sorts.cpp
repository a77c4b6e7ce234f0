// A long sort is a sort of each part, and then passes that merge neighbouring runs. In a pass, each
// element of the result finds by a binary search how many of those before it come from the left
// run, and so which one it is. Ties go to the left run, which keeps the sort stable.
//
// The first k of a line are among the first k of its parts. Where no more are read, as of a top-k,
// only those are kept and sorted again.
#include "compiler/graph/parallel/laws.h"
#include "compiler/graph/parallel/parallel.h"
#include "compiler/graph/parallel/parts.h"
#include "compiler/ir/dialect/lines.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/dialect/shapes.h"

using namespace mlir;

namespace tegula {
namespace parallel {
namespace {

/// Sorting the starts of the parts again must leave far less than there was.
constexpr int64_t kLeastShrinking = 4;

class SortSplitter {
public:
  SortSplitter(tg::SortOp sort, const Machine &machine)
      : sort_(sort), writer_(sort), machine_(machine), comparator_(sort.getComparator().front()),
        dimension_(sort.getDimension()) {
    for (unsigned number = 0; number < sort.getNumResults(); ++number)
      if (isKey(number) || !sort.getResult(number).use_empty())
        moved_.push_back(number);
  }

  void run() {
    StaticSize kept = findKept(sort_, dimension_);
    Values inputs =
        llvm::map_to_vector(moved_, [&](unsigned number) { return sort_->getOperand(number); });
    for (auto [number, result] : llvm::zip_equal(moved_, sort(inputs, kept)))
      replaceByKept(sort_.getResult(number), result, kept);
    sort_.erase();
  }

private:
  bool isKey(unsigned number) const {
    return !comparator_.getArgument(2 * number).use_empty() ||
           !comparator_.getArgument(2 * number + 1).use_empty();
  }

  /// An entry has the keys, an index, and perhaps a mark of padding.
  int64_t entryBytes() {
    Types entry{writer_.getI32Type(), writer_.getI1Type()};
    for (unsigned number : moved_)
      if (isKey(number))
        entry.push_back(comparator_.getArgument(2 * number).getType());
    return gpu::entryBytesOf(machine_, entry);
  }

  Values sort(const Values &inputs, StaticSize kept) {
    Sizes sizes = sizesOf(writer_, inputs.front());
    gpu::LineFacts facts = factsOf(sizes, dimension_, entryBytes());
    std::optional<int64_t> step = gpu::partOfSort(machine_, facts);
    if (step && !order_)
      order_ = findOrder(comparator_);
    // Merging by what is no order would lose elements, which a network cannot.
    if (!step || !order_)
      return trim(writer_, sortWhole(inputs, dimension_), dimension_, kept);

    Parts parts(writer_, sizes, dimension_, *step);
    if (facts.length && kept.value_or(*step) <= *step / kLeastShrinking) {
      int64_t left = *facts.length / *step * *kept + std::min(*facts.length % *step, *kept);
      return sort(truncate(sortParts(parts, *step, inputs, kept), writer_.getIndexAttr(left)),
                  kept);
    }

    Values runs = sortParts(parts, *step, inputs, std::nullopt);
    Size length = sizes[dimension_];
    if (!facts.length)
      runs = mergeInLoop(runs, length, *step);
    for (int64_t run = *step; run < facts.length.value_or(0); run *= 2)
      runs = merge(runs, sizes, length, writer_.number(run));
    return truncate(runs, keptOf(writer_, length, kept));
  }

  Values truncate(const Values &tensors, Size length) {
    return llvm::map_to_vector(
        tensors, [&](Value tensor) { return writer_.truncate(tensor, dimension_, length); });
  }

  /// The padding stays at the end.
  Values sortParts(const Parts &parts, int64_t step, const Values &inputs, StaticSize kept) {
    Values cut = parts.cut(inputs);
    if (parts.isPadded())
      cut.push_back(parts.padding());
    tg::SortOp op = sortWhole(cut, dimension_ + 1);
    op->setAttr(kLongestAttr, writer_.getI64IntegerAttr(step));
    return parts.join(
        ValueRange(trim(writer_, op, dimension_ + 1, kept)).take_front(inputs.size()));
  }

  /// An input beyond those that are moved tells the padding.
  tg::SortOp sortWhole(const Values &inputs, size_t dimension) {
    auto op = tg::SortOp::create(writer_, ValueRange(inputs).getTypes(), inputs, dimension);
    Types pairs;
    for (Type type : elementTypesOf(inputs))
      pairs.append(2, type);
    writer_.fill(op.getComparator(), pairs, [&](ValueRange arguments) {
      std::array<Values, 2> sides;
      for (auto [number, argument] : llvm::enumerate(arguments))
        sides[number % 2].push_back(argument);
      Term isFirst = goesFirst(sides[0], sides[1]);
      if (inputs.size() > moved_.size())
        isFirst = putLast(writer_.term(sides[0].back()), writer_.term(sides[1].back()), isFirst);
      return Values{isFirst.value()};
    });
    return op;
  }

  /// The order `isFirst`, but with the elements for which something holds after all others.
  static Term putLast(Term holdsOfLeft, Term holdsOfRight, Term isFirst) {
    Term otherwise = holdsOfRight | isFirst;
    return (!holdsOfLeft) & otherwise;
  }

  Term goesFirst(const Values &left, const Values &right) {
    Values arguments(comparator_.getNumArguments());
    std::array<Values, 2> keys;
    for (auto [number, one, other] : llvm::zip(moved_, left, right)) {
      if (!isKey(number))
        continue;
      keys[0].push_back(arguments[2 * number] = one);
      keys[1].push_back(arguments[2 * number + 1] = other);
    }
    Term isFirst = writer_.term(writer_.call(comparator_, arguments).front());
    if (order_ != Order::WithNansLast)
      return isFirst;
    Term isLeftNan = writer_.hasNan(keys[0]);
    return putLast(isLeftNan, writer_.hasNan(keys[1]), isFirst);
  }

  /// What is past `length` in the result repeats its last element.
  Values merge(const Values &runs, const Sizes &sizes, Size length, Term run) {
    return writer_.generate(sizes, [&](const Terms &position) {
      Term last = writer_.term(length) - 1;
      auto isBefore = [&](Term one, Term other) {
        Values first = writer_.extract(runs, with(position, dimension_, one));
        return goesFirst(first, writer_.extract(runs, with(position, dimension_, other)));
      };
      Term own = smaller(position[dimension_], last);
      Term left = own & (run * -2);
      Term right = smaller(left + run, last + 1);
      Term end = smaller(right + run, last + 1);

      // If the left run goes on at `next`, the right one does at `both - next`.
      Term both = own + right;
      Term lowest = left.apply<arith::MaxSIOp>(both - end);
      auto halve = [&](ValueRange range) {
        Term middle = (own.with(range[0]) + own.with(range[1])) >> 1;
        Term isTooFar = isBefore(both - middle - 1, middle);
        return writer_.choose(isTooFar, {range[0], middle.value()},
                              {(middle + 1).value(), range[1]});
      };
      auto isOpen = [&](ValueRange range) { return own.with(range[0]) < own.with(range[1]); };
      Term next =
          own.with(writer_.repeatWhile({lowest.value(), smaller(own, right).value()}, isOpen, halve)
                       .front());

      Term other = both - next;
      Term takesRight = isBefore(smaller(other, last), smaller(next, last));
      takesRight = takesRight | (next >= right);
      takesRight = takesRight & (other < end);
      return writer_.extract(runs, with(position, dimension_, select(takesRight, other, next)));
    });
  }

  Values mergeInLoop(const Values &runs, Size length, int64_t step) {
    // The passes are as many as the bits of the last part's number.
    Term rest = (writer_.term(length) - 1) / step;
    Term passes = writer_.number(0);
    for (int64_t bits = 32; bits > 0; bits /= 2) {
      Term shift = select((rest >> bits) > 0, writer_.number(bits), 0);
      passes = passes + shift;
      rest = rest >> shift;
    }
    passes = passes + rest.apply<arith::MaxSIOp>(writer_.number(0));

    Sizes sizes = sizesOf(writer_, runs.front());
    auto tie = [&](ValueRange tensors) {
      return llvm::map_to_vector(tensors, [&](Value each) { return writer_.reshape(each, sizes); });
    };
    return tie(writer_.repeat(passes, runs, [&](ValueRange state) {
      Term run = step << writer_.term(state.front());
      return merge(tie(state.drop_front()), sizes, length, run);
    }));
  }

  tg::SortOp sort_;
  Writer writer_;
  const Machine &machine_;
  Block &comparator_;
  size_t dimension_;
  /// The numbers of the inputs that are keys, or are read afterwards.
  SmallVector<unsigned> moved_;
  std::optional<Order> order_;
};

} // namespace
} // namespace parallel

LogicalResult splitSorts(ModuleOp module, const Machine &machine) {
  if (!machine.isGpu())
    return success();
  module.walk([&](tg::SortOp sort) {
    if (!sort->use_empty() && !sort->hasAttr(kTrimmedAttr) &&
        !llvm::is_contained(tensorType(sort.getResult(0)).getShape(), 0))
      parallel::SortSplitter(sort, machine).run();
  });
  return success();
}

} // namespace tegula
