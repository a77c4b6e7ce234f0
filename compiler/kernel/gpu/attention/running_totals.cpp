#include "compiler/kernel/gpu/attention/running_totals.h"

#include "compiler/ir/dialect/kernel_ops.h"
#include "compiler/kernel/math/math.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <numbers>

using namespace mlir;

namespace tegula::gpu {
namespace {

using formula::Term;

Values flatten(const RunningRows &rows) {
  Values values;
  for (const RunningRow &row : rows) {
    values.append({row.largest, row.sum});
    values.append(row.mixture);
  }
  return values;
}

RunningRows unflatten(ValueRange values, const RunningRows &model) {
  size_t columns = model.front().mixture.size();
  RunningRows rows;
  for (; !values.empty(); values = values.drop_front(2 + columns))
    rows.push_back({values[0], values[1], values.slice(2, columns)});
  return rows;
}

} // namespace

RunningTotals::RunningTotals(Workgroup &workgroup, FloatType type)
    : workgroup_(workgroup), builder_(workgroup.builder()), type_(type) {}

bool RunningTotals::hasQuickExp2() const {
  return type_.isF32() && workgroup_.emitter().machine().device == Device::Cuda;
}

void RunningTotals::damp(Value bits) {
  Formulas formulas(builder_);
  Term exponent = convert(0 - formulas(bits), type_);
  damping_ = (hasQuickExp2() ? exponent : exponent.apply<math::Exp2Op>()).value();
}

// A largest logit that is finite keeps a row of -inf from making NaNs on the way.
RunningRows RunningTotals::empty(int64_t rows, int64_t columns) const {
  Formulas formulas(builder_);
  double lowest = -APFloat::getLargest(FloatType(type_).getFloatSemantics()).convertToDouble();
  Value zero = builder_.zero(type_);
  return RunningRows(rows, {formulas.number(type_, lowest).value(), zero, Values(columns, zero)});
}

Value RunningTotals::decay(Value logit, Value largest) const {
  Formulas formulas(builder_);
  Term difference = formulas(logit) - formulas(largest);
  if (hasQuickExp2())
    return tg::QuickExp2Op::create(formulas, (difference * std::numbers::log2e).value());
  Value power = difference.apply<math::ExpOp>().value();
  power.getDefiningOp()->setAttr(kMayFlushAttr, formulas.getUnitAttr());
  return power;
}

/// Subtracting first costs an instruction, but is exact where the logits are large and close.
Value RunningTotals::weightOf(Value logit, Value largest) const {
  if (!damping_)
    return decay(logit, largest);
  if (!hasQuickExp2())
    return arith::MulFOp::create(builder_, decay(logit, largest), damping_);
  Formulas formulas(builder_);
  Value difference = (formulas(logit) - formulas(largest)).value();
  Value scale = formulas.number(type_, std::numbers::log2e).value();
  return tg::QuickExp2Op::create(builder_, multiplyAdd(difference, scale, damping_));
}

/// SPIR-V's own maximum says nothing of NaNs.
Value RunningTotals::larger(Value largest, Value logit) const {
  if (workgroup_.emitter().machine().device == Device::Cuda)
    return arith::MaxNumFOp::create(builder_, largest, logit);
  Formulas formulas(builder_);
  return atLeast(formulas(largest), formulas(logit)).value();
}

Value RunningTotals::multiplyAdd(Value left, Value right, Value sum) const {
  if (workgroup_.emitter().machine().hasFusedMultiplyAdd)
    return math::FmaOp::create(builder_, left, right, sum);
  constexpr auto kMayFuse = arith::FastMathFlags::contract;
  Value product = arith::MulFOp::create(builder_, left, right, kMayFuse);
  return arith::AddFOp::create(builder_, sum, product, kMayFuse);
}

Value RunningTotals::sumAmong(int64_t sharers, Value own) const {
  for (int64_t distance = 1; distance < sharers; distance *= 2)
    own = arith::AddFOp::create(builder_, own, workgroup_.shuffle(own, distance));
  return own;
}

void RunningTotals::fade(RunningRow &row, Value largest) const {
  Value fading = decay(row.largest, largest);
  row.largest = largest;
  row.sum = arith::MulFOp::create(builder_, row.sum, fading);
  for (Value &mixture : row.mixture)
    mixture = arith::MulFOp::create(builder_, mixture, fading);
}

Values RunningTotals::weigh(RunningRow &row, ValueRange logits, int64_t sharers) const {
  Value largest = row.largest;
  for (Value logit : logits)
    largest = larger(largest, logit);
  for (int64_t distance = 1; distance < sharers; distance *= 2)
    largest = larger(largest, workgroup_.shuffle(largest, distance));
  fade(row, largest);

  Values weights;
  Value added;
  for (Value logit : logits) {
    weights.push_back(weightOf(logit, largest));
    added = added ? arith::AddFOp::create(builder_, added, weights.back()) : weights.back();
  }
  row.sum = arith::AddFOp::create(builder_, row.sum, added);
  return weights;
}

RunningRows RunningTotals::when(Value condition, const RunningRows &rows,
                                function_ref<void(RunningRows &)> body) const {
  auto run = [&] {
    RunningRows after = rows;
    body(after);
    return flatten(after);
  };
  return unflatten(builder_.branch(condition, run, [&] { return flatten(rows); }), rows);
}

RunningRows RunningTotals::loop(Index count, std::optional<int64_t> terms,
                                const RunningRows &initial,
                                function_ref<void(Index, RunningRows &)> body) const {
  auto run = [&](Index first, Index steps, const RunningRows &start) {
    auto step = [&](Index number, ValueRange before) {
      RunningRows rows = unflatten(before, initial);
      body(first + number, rows);
      return flatten(rows);
    };
    return unflatten(builder_.loop(steps, flatten(start), step), initial);
  };
  int64_t stretch = kProductBlockTerms / terms.value_or(1);
  if (!terms || upperBound(count).constant().value_or(INT64_MAX) <= 2 * stretch)
    return run(count.space().constant(0), count, initial);

  // The banked rows come after the partial ones. They fade only once for each stretch.
  size_t rowCount = initial.size();
  RunningRows both = initial;
  both.append(empty(std::ssize(initial), std::ssize(initial.front().mixture)));
  auto runStretch = [&](Index number, ValueRange before) {
    RunningRows rows = unflatten(before, initial);
    RunningRows after = run(number * stretch, min(count - number * stretch, stretch),
                            RunningRows(ArrayRef(rows).take_front(rowCount)));
    for (size_t index = 0; index < rowCount; ++index) {
      RunningRow &partial = rows[index] = after[index];
      RunningRow &banked = rows[rowCount + index];
      fade(banked, partial.largest);
      bank(builder_, type_, banked.sum, partial.sum);
      for (auto [large, small] : llvm::zip_equal(banked.mixture, partial.mixture))
        bank(builder_, type_, large, small);
    }
    return flatten(rows);
  };
  Values after = builder_.loop(ceilDiv(count, stretch), flatten(both), runStretch);
  return unflatten(ArrayRef(after).drop_front(after.size() / 2), initial);
}

Value mergeThreads(Workgroup &workgroup, Value own, RunningTotals::Merge merge) {
  VectorBuilder &builder = workgroup.builder();
  auto mergeValues = [&](Value left, Value right) {
    Formulas formulas(builder);
    return merge(formulas(left), formulas(right)).value();
  };
  int64_t lanes = workgroup.emitter().machine().subgroupLanes;
  for (int64_t distance = 1; distance < lanes; distance *= 2)
    own = mergeValues(own, workgroup.shuffle(own, distance));
  if (workgroup.threads() == lanes)
    return own;

  Buffer shared = workgroup.exchange(own.getType());
  workgroup.barrier();
  builder.store(shared, workgroup.thread(), own);
  workgroup.barrier();
  Value all = builder.load(shared, builder.space().constant(0));
  for (int64_t thread = lanes; thread < workgroup.threads(); thread += lanes)
    all = mergeValues(all, builder.load(shared, builder.space().constant(thread)));
  return all;
}

} // namespace tegula::gpu
