#include "compiler/kernel/sum_loop.h"

#include "compiler/kernel/math/float_pair.h"

using namespace mlir;

namespace tegula {
namespace {

using formula::Term;
using Parts = SmallVector<Term, 2>;

/// The floats of a sum: itself, or the two of a complex number.
Parts partsOf(formula::Builder &builder, Type type, Value sum) {
  auto complex = dyn_cast<ComplexType>(type);
  if (!complex)
    return {{builder, sum}};
  return {{builder, realPart(builder, sum, complex.getElementType())},
          {builder, imaginaryPart(builder, sum, complex.getElementType())}};
}

Value join(const Parts &parts) {
  if (parts.size() == 1)
    return parts[0].value();
  return packComplex(parts[0].builder(), parts[0].value(), parts[1].value());
}

/// Adding -0 changes no number, not even a zero.
Value emptySumLike(VectorBuilder &position, Type type, Value sum) {
  formula::Builder builder(position.getLoc(), position);
  Parts parts = partsOf(builder, type, sum);
  for (Term &part : parts)
    part = constantLike(part, -0.0);
  return join(parts);
}

} // namespace

void bank(VectorBuilder &position, Type type, Value &banked, Value &partial) {
  formula::Builder builder(position.getLoc(), position);
  Parts highs = partsOf(builder, type, banked);
  Parts lows = partsOf(builder, type, partial);
  for (auto [high, low] : llvm::zip_equal(highs, lows)) {
    formula::FloatPair sum = formula::exactSum(high, low);
    high = sum.high;
    // Beside an infinite sum the error is a NaN, which is dropped.
    low = select(abs(sum.low) > 0, sum.low, constantLike(low, -0.0));
  }
  banked = join(highs);
  partial = join(lows);
}

/// Two blocks would gain too little.
bool SumLoop::isLong(Index count, int64_t mostSteps) const {
  return llvm::any_of(sums_, [](Type type) { return type != nullptr; }) &&
         upperBound(count).constant().value_or(INT64_MAX) > mostSteps;
}

int64_t SumLoop::termsOf(Index count, int64_t terms) const {
  std::optional<int64_t> most = upperBound(count).constant();
  return most && *most <= 2 * blockTerms_ / terms ? std::max<int64_t>(*most * terms, 1) : 1;
}

Values SumLoop::run(Index count, int64_t terms, ValueRange initial, VectorBuilder::LoopBody body) {
  if (!isLong(count, 2 * blockTerms_ / terms))
    return builder_.loop(count, initial, body);

  auto runBlock = [&](VectorBuilder::Span block, ValueRange carried) {
    return builder_.loop(block.count, carried, [&](Index step, ValueRange before) {
      // As a plain counter, the index is simple to divide.
      return body(count.space().counter(count, builder_.valueOf(block.begin + step)), before);
    });
  };
  return inBlocks(count, std::max<int64_t>(blockTerms_ / terms, 1), initial, runBlock);
}

Values SumLoop::runBlocks(VectorBuilder::Span span, int64_t stride, ValueRange initial,
                          BlockBody body) {
  if (!isLong(span.count, 2 * blockTerms_ * stride))
    return body(span, initial);
  return inBlocks(span.count, blockTerms_ * stride, initial,
                  [&](VectorBuilder::Span block, ValueRange carried) {
                    return body({span.begin + block.begin, block.count, span.size}, carried);
                  });
}

Values SumLoop::inBlocks(Index count, int64_t blockSteps, ValueRange initial, BlockBody body) {
  SmallVector<size_t> numbers = llvm::filter_to_vector(
      llvm::seq(sums_.size()), [&](size_t number) { return sums_[number] != nullptr; });

  // The banked parts are carried after the body's values.
  Values carried(initial);
  for (size_t number : numbers) {
    carried.push_back(initial[number]);
    carried[number] = emptySumLike(builder_, sums_[number], initial[number]);
  }
  auto takeBanked = [&](ValueRange all) {
    banked_.resize(initial.size());
    for (auto [number, banked] : llvm::zip_equal(numbers, all.drop_front(initial.size())))
      banked_[number] = banked;
    return all.take_front(initial.size());
  };

  carried = builder_.loop(ceilDiv(count, blockSteps), carried, [&](Index block, ValueRange all) {
    Index begin = block * blockSteps;
    Values after = body({begin, min(count - begin, blockSteps), count}, takeBanked(all));
    for (size_t number : numbers) {
      bank(builder_, sums_[number], banked_[number], after[number]);
      after.push_back(banked_[number]);
    }
    return after;
  });

  // What is left of a partial sum is too small to change its banked part.
  Values results(takeBanked(carried));
  for (size_t number : numbers)
    results[number] = banked_[number];
  banked_.clear();
  return results;
}

Value SumLoop::whole(size_t number, Value partial) const {
  if (banked_.empty() || !sums_[number])
    return partial;

  formula::Builder builder(builder_.getLoc(), builder_);
  Parts parts = partsOf(builder, sums_[number], partial);
  for (auto [part, banked] : llvm::zip(parts, partsOf(builder, sums_[number], banked_[number])))
    part = banked + part;
  return join(parts);
}

} // namespace tegula
