#include "compiler/kernel/totals.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula {

Values Totals::start() const {
  return llvm::map_to_vector(reducer_.identities, [&](TypedAttr identity) {
    return builder_.spread(arith::ConstantOp::create(builder_, identity));
  });
}

Values Totals::step(ValueRange totals, ArrayRef<Index> loops) const {
  auto termAt = [&](Value term) { return generator_.bodyValue(reduction_, loops, term); };
  Values merged = merge(totals, llvm::map_to_vector(reducer_.terms, termAt));
  if (builder_.mask())
    for (auto [next, total] : llvm::zip_equal(merged, totals))
      next = arith::SelectOp::create(builder_, builder_.mask(), next, total);
  return merged;
}

Values Totals::merge(ValueRange left, ValueRange right) const {
  return reducer_.merge(left, right, [&](Operation *op, ValueRange operands) {
    return builder_.apply(op, operands).front();
  });
}

Values Totals::mergeWith(ValueRange own, function_ref<Value(Value)> fetch) const {
  return merge(own, llvm::map_to_vector(own, fetch));
}

void Totals::finish(ValueRange totals, ArrayRef<Index> position) const {
  Values initial =
      llvm::map_to_vector(linalg::GenericOp(reduction_).getOutputs(),
                          [&](Value start) { return generator_.element(start, position); });
  for (auto [result, value] : llvm::zip_equal(reduction_->getResults(), merge(initial, totals)))
    generator_.bind(result, value);
}

Values Row::start(const RowPass &pass, size_t copies) const {
  Values totals;
  for (linalg::GenericOp reduction : pass.reductions) {
    Values identities = Totals(emitter_.generator(), reduction).start();
    for (size_t copy = 0; copy < copies; ++copy)
      totals.append(identities);
  }
  return totals;
}

void Row::step(const RowPass &pass, ArrayRef<Index> inner, MutableArrayRef<Value> totals,
               size_t copies, size_t copy) const {
  for (linalg::GenericOp reduction : pass.reductions) {
    size_t count = reduction.getNumResults();
    MutableArrayRef<Value> own = totals.slice(copy * count, count);
    Position loops = placement_.loopsAt(reduction, outer_, inner);
    llvm::copy(Totals(emitter_.generator(), reduction).step(own, loops), own.begin());
    totals = totals.drop_front(copies * count);
  }
}

void Row::finish(const RowPass &pass, ValueRange totals, MergeShares mergeShares,
                 size_t copies) const {
  ElementGenerator &generator = emitter_.generator();
  for (linalg::GenericOp reduction : pass.reductions) {
    Totals code(generator, reduction);
    size_t count = reduction.getNumResults();
    Values merged = totals.take_front(count);
    for (size_t copy = 1; copy < copies; ++copy)
      merged = code.merge(merged, totals.slice(copy * count, count));
    merged = mergeShares(code, merged);
    code.finish(merged, positionOf(reduction.getResult(0)));
    totals = totals.drop_front(copies * count);
  }
  for (Value value : pass.enabled)
    generator.bind(value, generator.element(value, positionOf(value)));
}

} // namespace tegula
