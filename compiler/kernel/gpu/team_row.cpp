#include "compiler/kernel/gpu/team_row.h"

#include "compiler/ir/analysis/reductions.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

using namespace mlir;

namespace tegula::gpu {

Values TeamRow::start(const RowPass &pass) {
  return llvm::map_to_vector(pass.reductions, [&](linalg::GenericOp reduction) -> Value {
    return arith::ConstantOp::create(emitter_.builder(), matchAccumulation(reduction)->identity);
  });
}

void TeamRow::accumulate(const RowPass &pass, ArrayRef<Index> inner, Values &totals) {
  for (auto [reduction, total] : llvm::zip_equal(pass.reductions, totals)) {
    Accumulation accumulation = *matchAccumulation(reduction);
    Position loops = placement_.loopsAt(reduction, outer_, inner);
    Value term = emitter_.generator().bodyValue(reduction, loops, accumulation.term);
    total = emitter_.builder().apply(accumulation.combiner, {total, term}).front();
  }
}

void TeamRow::finish(const RowPass &pass, ValueRange totals) {
  ElementGenerator &generator = emitter_.generator();
  for (auto [number, partial] : llvm::enumerate(totals)) {
    linalg::GenericOp reduction = pass.reductions[number];
    Operation *combiner = matchAccumulation(reduction)->combiner;
    Value result = reduction.getResult(0);
    Value total = team_.combine(combiner, partial);
    Value initial = generator.element(reduction.getDpsInits().front(), positionOf(result));
    generator.bind(result, emitter_.builder().apply(combiner, {initial, total}).front());
  }
  for (Value value : pass.enabled)
    generator.bind(value, element(value));
}

Position TeamRow::positionOf(Value placed, ArrayRef<Index> inner) {
  return emitter_.positionAt(placement_, placed, outer_, inner);
}

Value TeamRow::element(Value placed, ArrayRef<Index> inner) {
  return emitter_.generator().element(placed, positionOf(placed, inner));
}

} // namespace tegula::gpu
