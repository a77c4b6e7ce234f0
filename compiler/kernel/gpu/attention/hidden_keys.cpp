#include "compiler/kernel/gpu/attention/hidden_keys.h"

#include "compiler/kernel/gpu/attention/running_totals.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <array>
#include <numeric>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

/// A thread looks at this many neighbours at once, and at this many runs of them before it waits
/// for the first. Both are guesses.
constexpr int64_t kNeighbours = 8;
constexpr int64_t kRunsAtOnce = 4;

/// It lets a NaN through.
Term highest(Term left, Term right) {
  return left.apply<arith::MaximumFOp>(right);
}

class Surveyor {
public:
  Surveyor(const AttentionTile &tile, const MaskBounds &bounds, BlockRange blocks)
      : tile_(tile), kernel_(tile.kernel), bounds_(bounds), workgroup_(tile.workgroup),
        builder_(workgroup_.builder()), space_(builder_.space()), blockKeys_(tile.schedule.keys),
        mask_(kernel_.masking().value_or(Masking())), all_(blocks), visible_(blocks) {}

  Survey run() {
    Survey survey = takeAll(tile_, all_);
    if (tile_.schedule.skipsByBounds)
      trimByBounds();
    if (tile_.schedule.skipsByValues)
      trimByValues();
    else if (!mask_.addend && tile_.schedule.walk == Walk::Fragments)
      survey.shown = findShown();

    survey.visible = visible_;
    survey.ceiling = builder_.whenAny(all_.count - visible_.count, survey.ceiling, [&] {
      return Values{mergeThreads(workgroup_, findCeiling(), highest)};
    })[0];
    return survey;
  }

private:
  Index asCount(Value value) { return space_.variable(value, /*isNonNegative=*/true); }
  Index endOf(BlockRange range) const { return range.first + range.count; }

  Index leastOfAll(Value count) {
    Value narrow = arith::IndexCastOp::create(builder_, builder_.getI32Type(), count);
    narrow = mergeThreads(workgroup_, narrow, [](Term x, Term y) { return atMost(x, y); });
    return asCount(arith::IndexCastOp::create(builder_, builder_.getIndexType(), narrow));
  }

  /// The largest count up to `most` for which `holds`, in all rows. Each thread bisects for one.
  Index longest(Index most, function_ref<Value(Index count)> holds) {
    Formulas formulas(builder_);
    Value limit = builder_.valueOf(most);
    Value narrow = arith::IndexCastOp::create(formulas, formulas.getI32Type(), limit);
    Term digits = 32 - formulas(narrow).apply<math::CountLeadingZerosOp>();
    Index steps = asCount(arith::IndexCastOp::create(formulas, limit.getType(), digits.value()));

    auto tryDigit = [&](Index step, ValueRange found) {
      Value one = builder_.valueOf(space_.constant(1));
      Value digit = arith::ShLIOp::create(builder_, one, builder_.valueOf(steps - step - 1));
      Value tried = builder_.valueOf(min(asCount(found.front()) + asCount(digit), most));
      return Values{arith::SelectOp::create(builder_, holds(asCount(tried)), tried, found.front())};
    };
    return leastOfAll(builder_.loop(steps, builder_.zero(limit.getType()), tryDigit).front());
  }

  /// For this thread's row.
  MaskBounds::Verdict judge(Index firstBlock, Index count) {
    Index query = tile_.queryOf(mod(workgroup_.thread(), tile_.schedule.queries));
    Index end = min((firstBlock + count) * blockKeys_, kernel_.keyCount());
    return bounds_.judge(tile_.batch, query, firstBlock * blockKeys_, end - 1);
  }

  void trim(Index before, Index after) {
    Value count = builder_.valueOf(max(visible_.count - before - after, 0));
    visible_ = {visible_.first + before, asCount(count)};
  }

  void trimByBounds() {
    auto isHidden = [&](Index firstBlock, Index count) {
      Value mayShow = judge(firstBlock, count).mayShowAny;
      Formulas formulas(builder_);
      return (!formulas(mayShow)).value();
    };
    Index before = longest(all_.count, [&](Index count) { return isHidden(all_.first, count); });
    trim(before, longest(all_.count - before,
                         [&](Index count) { return isHidden(endOf(all_) - count, count); }));
  }

  /// A mask cuts through the blocks at the ends of those that are left, so this starts in between.
  BlockRange findShown() {
    Index half = floorDiv(visible_.count, 2);
    Index middle = visible_.first + half;
    Index before =
        longest(half, [&](Index count) { return judge(middle - count, count).showsAll; });
    Index after =
        longest(visible_.count - half, [&](Index count) { return judge(middle, count).showsAll; });
    return {middle - before, before + after};
  }

  /// Threads take turns with the runs of `length` neighbours in `lines` lines of `size` elements.
  /// Some may be visited twice.
  Values forEachRun(Index lines, Index size, int64_t length, ValueRange initial,
                    function_ref<void(Index line, Index firstOfRun, Values &)> visit) {
    Index runs = ceilDiv(size, length);
    int64_t threads = workgroup_.threads();
    auto visitSome = [&](Index round, ValueRange before) {
      Values after(before);
      for (int64_t copy = 0; copy < kRunsAtOnce; ++copy) {
        Index number = (round * kRunsAtOnce + copy) * threads + workgroup_.thread();
        number = clampBelow(number, lines * runs);
        visit(floorDiv(number, runs), mod(number, runs) * length, after);
      }
      return after;
    };
    return builder_.loop(ceilDiv(lines * runs, kRunsAtOnce * threads), initial, visitSome);
  }

  /// `length` keys from `first`, which is a multiple of that. Past the last, some are repeated.
  Position keysFrom(Index first, int64_t length) const {
    Index keys = kernel_.keyCount();
    bool isWhole = mod(keys, length).is(0);
    if (isWhole)
      first = clampBelow(floorDiv(first, length), floorDiv(keys, length)) * length;
    Position run;
    for (int64_t number = 0; number < length; ++number)
      run.push_back(isWhole ? first + number : clampBelow(first + number, keys));
    return run;
  }

  /// Visits runs of the keys of `count` blocks, for each row of the tile or only for its first.
  Values
  forEachPair(Index count, bool needsRows, function_ref<Index(Index)> blockAt, ValueRange initial,
              function_ref<void(Index number, Index query, ArrayRef<Index> keys, Values &)> visit) {
    int64_t rows = needsRows ? tile_.schedule.queries : 1;
    int64_t length = std::gcd(blockKeys_, kNeighbours);
    return forEachRun(count * rows, space_.constant(blockKeys_), length, initial,
                      [&](Index line, Index first, Values &carried) {
                        Index number = floorDiv(line, rows);
                        visit(number, tile_.queryOf(mod(line, rows)),
                              keysFrom(blockAt(number) * blockKeys_ + first, length), carried);
                      });
  }

  /// A bias that hides nothing is not worth reading twice, so two corners are tried first.
  void trimByValues() {
    Index count = visible_.count;
    Value zero = builder_.zero(builder_.getIndexType());
    auto search = [&] {
      auto blockAt = [&](Index number) { return visible_.first + number; };
      auto narrow = [&](Index number, Index query, ArrayRef<Index> keys, Values &hidden) {
        Value any = builder_.zero(builder_.getI1Type());
        for (Index key : keys)
          any = arith::OrIOp::create(builder_, any, bounds_.isShown(tile_.batch, query, key));
        for (auto [own, beside] : llvm::zip_equal(hidden, std::array{number, count - number - 1}))
          own = arith::SelectOp::create(builder_, any, builder_.valueOf(min(asCount(own), beside)),
                                        own);
      };
      Values hidden = forEachPair(count, bounds_.dependsOnQuery(), blockAt,
                                  Values(2, builder_.valueOf(count)), narrow);
      Value before = builder_.valueOf(leastOfAll(hidden[0]));
      return Values{before, builder_.valueOf(leastOfAll(hidden[1]))};
    };

    Values hidden = builder_.whenAny(count, Values(2, zero), [&] {
      auto isShown = [&](int64_t row, Index block) {
        return bounds_.isShown(tile_.batch, tile_.queryOf(space_.constant(row)),
                               bounded(block * blockKeys_, kernel_.keyCount()));
      };
      Value atStart = isShown(0, visible_.first);
      Value atEnds = arith::AndIOp::create(
          builder_, atStart, isShown(tile_.schedule.queries - 1, endOf(visible_) - 1));
      return builder_.branch(atEnds, [&] { return Values(2, zero); }, search);
    });
    trim(asCount(hidden[0]), asCount(hidden[1]));
  }

  Index hiddenCount() const { return all_.count - visible_.count; }

  /// The block with that number among those that are left out.
  Index hiddenBlock(Index number) {
    Value isBefore = builder_.isLess(all_.first + number, visible_.first);
    Value gap = arith::SelectOp::create(builder_, isBefore, builder_.zero(builder_.getIndexType()),
                                        builder_.valueOf(visible_.count));
    return all_.first + number + asCount(gap);
  }

  /// Whether `isOdd`, or some feature of those lines is not below `limit` in size.
  Value hasOddFeature(Index lines, int64_t features, double limit, Value isOdd,
                      function_ref<Index(Index)> lineAt,
                      function_ref<Value(Index, Index)> element) {
    if (features == 0)
      return isOdd;
    int64_t length = std::gcd(features, kNeighbours);
    auto inspect = [&](Index number, Index first, Values &found) {
      Index line = lineAt(number);
      Values elements;
      for (int64_t next = 0; next < length; ++next)
        elements.push_back(element(line, first + next));
      Formulas formulas(builder_);
      for (Value x : elements)
        found[0] = (formulas(found[0]) | !(abs(formulas(x)) < limit)).value();
    };
    return forEachRun(lines, space_.constant(features), length, isOdd, inspect).front();
  }

  /// This thread's share of it.
  Value findCeiling() {
    auto keyAt = [&](Index number) {
      Index key = hiddenBlock(floorDiv(number, blockKeys_)) * blockKeys_ + mod(number, blockKeys_);
      return clampBelow(key, kernel_.keyCount());
    };
    Index keys = hiddenCount() * blockKeys_;
    Matrix values = kernel_.values(tile_.batch);
    Value isOdd = hasOddFeature(
        keys, kernel_.columns(), formula::kInfinity, builder_.zero(builder_.getI1Type()), keyAt,
        [&](Index key, Index column) { return values.element(column, key); });
    if (mask_.addend) {
      Factors factors = kernel_.queriesAndKeys(tile_.batch);
      isOdd = hasOddFeature(keys, kernel_.depth(), kLargestModestFactor, isOdd, keyAt,
                            factors.right.element);
      isOdd = hasOddFeature(
          space_.constant(tile_.schedule.queries), kernel_.depth(), kLargestModestFactor, isOdd,
          [&](Index row) { return tile_.queryOf(row); }, factors.left.element);
    }

    // Half of the addend leaves room for a modest score, and for roundings.
    static_assert(kHidingAddend + kLargestModestScore < 0.75 * kHidingAddend);
    Formulas formulas(builder_);
    Term ceiling = mask_.addend ? formulas.number(kernel_.type(), kHidingAddend / 2)
                                : formulas(highestSubstitute());
    return select(formulas(isOdd), formula::kNaN, ceiling).value();
  }

  /// Of the logits that a select leaves for hidden keys. Mostly those are one constant.
  Value highestSubstitute() {
    Index query = space_.counter(kernel_.scoring().rows);
    Index key = space_.counter(kernel_.keyCount());
    AccessFinder finder(kernel_.emitter().generator());
    finder.skip(mask_.generic.getResult(0));
    finder.read(kernel_.softmax().value_or(Softmax()).logits,
                kernel_.logitPosition(tile_.batch, query, key));
    auto dependsOn = [&](Index variable) {
      Value substitute = mask_.substitute;
      bool isUniform = substitute.getDefiningOp<arith::ConstantOp>() ||
                       substitute.getParentBlock() != mask_.generic.getBody();
      return !isUniform || llvm::any_of(finder.accesses(), [&](const Access &access) {
        return access.offset.dependsOn(variable);
      });
    };
    if (!dependsOn(key))
      return kernel_.logitOf(nullptr, tile_.batch,
                             tile_.queryOf(mod(workgroup_.thread(), tile_.schedule.queries)),
                             space_.constant(0));

    auto raise = [&](Index, Index ownQuery, ArrayRef<Index> keys, Values &ceiling) {
      for (Index ownKey : keys) {
        Value logit = kernel_.logitOf(nullptr, tile_.batch, ownQuery, ownKey);
        Formulas formulas(builder_);
        ceiling[0] = highest(formulas(ceiling[0]), formulas(logit)).value();
      }
    };
    return forEachPair(
               hiddenCount(), dependsOn(query), [&](Index number) { return hiddenBlock(number); },
               takeAll(tile_, all_).ceiling, raise)
        .front();
  }

  const AttentionTile &tile_;
  const SoftmaxKernel &kernel_;
  const MaskBounds &bounds_;
  Workgroup &workgroup_;
  VectorBuilder &builder_;
  IndexSpace &space_;
  int64_t blockKeys_;
  Masking mask_;
  BlockRange all_;
  BlockRange visible_;
};

std::array<Index *, 4> countsOf(Survey &survey) {
  return {&survey.visible.first, &survey.visible.count, &survey.shown.first, &survey.shown.count};
}

} // namespace

Survey takeAll(const AttentionTile &tile, BlockRange blocks) {
  Formulas formulas(tile.workgroup.builder());
  Index zero = blocks.count.space().constant(0);
  return {blocks, {zero, zero}, formulas.number(tile.kernel.type(), -formula::kInfinity).value()};
}

Survey surveyKeys(const AttentionTile &tile, const MaskBounds &bounds, BlockRange blocks) {
  return Surveyor(tile, bounds, blocks).run();
}

ParkedSurvey::ParkedSurvey(Workgroup &workgroup, const Survey &survey)
    : builder_(workgroup.builder()), survey_(survey) {
  if (survey.ceiling.getDefiningOp<arith::ConstantOp>())
    return;
  IndexSpace &space = builder_.space();
  auto counts = countsOf(survey_);
  counts_ = workgroup.shared(builder_.getI32Type(), std::ssize(counts));
  ceiling_ = workgroup.shared(survey.ceiling.getType(), 1);
  workgroup.ifBelow(workgroup.thread(), space.constant(1), [&](Index) {
    for (int64_t place = 0; place < std::ssize(counts); ++place)
      builder_.store(
          counts_, space.constant(place),
          arith::IndexCastOp::create(builder_, counts_.element, builder_.valueOf(*counts[place])));
    builder_.store(ceiling_, space.constant(0), survey.ceiling);
  });
  workgroup.barrier();
}

Survey ParkedSurvey::load() const {
  Survey survey = survey_;
  if (!counts_.memref)
    return survey;
  IndexSpace &space = builder_.space();
  for (auto [place, count] : llvm::enumerate(countsOf(survey))) {
    if (count->constant())
      continue;
    Value narrow = builder_.load(counts_, space.constant(static_cast<int64_t>(place)));
    *count = space.variable(arith::IndexCastUIOp::create(builder_, builder_.getIndexType(), narrow),
                            /*isNonNegative=*/true);
  }
  survey.ceiling = builder_.load(ceiling_, space.constant(0));
  return survey;
}

} // namespace tegula::gpu
