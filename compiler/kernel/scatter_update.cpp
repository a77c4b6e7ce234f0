#include "compiler/kernel/scatter_update.h"

#include "compiler/kernel/region_evaluator.h"

#include <mlir/Dialect/Vector/IR/VectorOps.h>

using namespace mlir;

namespace tegula {
namespace {

void combineAt(ElementGenerator &generator, tg::ScatterOp scatter, ArrayRef<Index> update,
               ArrayRef<Index> target) {
  // The targets change as the kernel runs, so they are read past the generator and its cache.
  VectorBuilder &builder = generator.builder();
  Index offset = generator.offsetOf(scatter.getTargets().front(), target);
  Values values;
  for (Value tensor : scatter.getTargets())
    values.push_back(builder.load(generator.bufferOf(tensor), offset));
  for (Value tensor : scatter.getUpdates())
    values.push_back(generator.element(tensor, update));

  values = RegionEvaluator(generator).run(scatter.getCombiner().front(), values);
  for (auto [tensor, value] : llvm::zip_equal(scatter.getTargets(), values))
    builder.store(generator.bufferOf(tensor), offset, value);
}

} // namespace

void applyUpdate(ElementGenerator &generator, tg::ScatterOp scatter, ArrayRef<Index> update) {
  VectorBuilder &builder = generator.builder();
  Block &region = scatter.getPosition().front();
  ValueRange yielded = region.getTerminator()->getOperands();
  RegionEvaluator evaluator(generator);
  evaluator.run(region, yielded, [&](BlockArgument argument) {
    return Element{nullptr, update[argument.getArgNumber()]};
  });
  Position target = llvm::map_to_vector<4>(yielded.drop_front(),
                                           [&](Value index) { return evaluator.indexOf(index); });

  Value isKept = evaluator.valueOf(yielded.front());
  VectorBuilder::Scope scope(builder, isVarying(isKept) ? isKept : nullptr);
  if (isVarying(isKept))
    isKept = vector::ReductionOp::create(builder, vector::CombiningKind::OR, builder.mask());
  builder.when(isKept, [&] { combineAt(generator, scatter, update, target); });
}

} // namespace tegula
