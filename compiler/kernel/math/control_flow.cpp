// Control flow on which all lanes agree, for the few functions whose worst case is too long to
// run every time.
#include "compiler/kernel/math/functions.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::formula {
namespace {

SmallVector<Value> valuesOf(const Terms &terms) {
  return llvm::map_to_vector(terms, [](Term term) { return term.value(); });
}

Terms termsOf(Builder &builder, ValueRange values) {
  Terms terms;
  for (Value value : values)
    terms.emplace_back(builder, value);
  return terms;
}

} // namespace

Terms repeatWhileAny(const Terms &initial, function_ref<Term(const Terms &)> unfinished,
                     function_ref<Terms(const Terms &)> step) {
  Builder &builder = initial.front().builder();
  SmallVector<Value> values = valuesOf(initial);

  // The callbacks are handed `builder` itself, so terms from outside build inside the loop.
  auto test = [&](OpBuilder &, Location, ValueRange state) {
    Term again = anyLane(unfinished(termsOf(builder, state)));
    scf::ConditionOp::create(builder, again.value(), state);
  };
  auto body = [&](OpBuilder &, Location, ValueRange state) {
    scf::YieldOp::create(builder, valuesOf(step(termsOf(builder, state))));
  };
  auto loop = scf::WhileOp::create(builder, ValueRange(values).getTypes(), values, test, body);
  return termsOf(builder, loop.getResults());
}

Terms replaceRarely(Term condition, const Terms &usual, function_ref<Terms()> rare) {
  Builder &builder = condition.builder();

  auto replace = [&](OpBuilder &, Location) {
    Terms results = rare();
    for (auto [result, other] : llvm::zip_equal(results, usual))
      result = select(condition, result, other);
    scf::YieldOp::create(builder, valuesOf(results));
  };
  auto keep = [&](OpBuilder &, Location) { scf::YieldOp::create(builder, valuesOf(usual)); };
  auto branch = scf::IfOp::create(builder, anyLane(condition).value(), replace, keep);
  return termsOf(builder, branch.getResults());
}

} // namespace tegula::formula
