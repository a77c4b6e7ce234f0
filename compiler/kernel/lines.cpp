#include "compiler/kernel/lines.h"

#include "compiler/ir/analysis/conversions.h"
#include "compiler/ir/analysis/sums.h"
#include "compiler/ir/dialect/ops.h"
#include "compiler/ir/index/index_maps.h"
#include "compiler/kernel/region_evaluator.h"
#include "compiler/kernel/sum_loop.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

using namespace mlir;

namespace tegula {

Lines::Lines(IndexSpace &space, Value tensor, size_t dimension)
    : sizes_(tensorSizes(space, tensor)), dimension_(dimension) {}

Index Lines::outer() const {
  return product(length().space(), ArrayRef(sizes_).take_front(dimension_));
}

Index Lines::inner() const {
  return product(length().space(), ArrayRef(sizes_).drop_front(dimension_ + 1));
}

Position Lines::position(Index outer, Index along, Index inner) const {
  Position position = delinearize(outer, ArrayRef(sizes_).take_front(dimension_));
  position.push_back(along);
  llvm::append_range(position, delinearize(inner, ArrayRef(sizes_).drop_front(dimension_ + 1)));
  return position;
}

void storeSeedResult(Emitter &emitter, unsigned number, ArrayRef<Index> position,
                     function_ref<Value()> element) {
  Value tensor = emitter.seed()->getResult(number);
  VectorBuilder &builder = emitter.builder();
  for (size_t index = 0; index < emitter.results().size(); ++index) {
    Value result = emitter.results()[index];
    // A trimmed seed is followed by a slice, and perhaps by conversions.
    Value source = result;
    while (convertsElements(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    auto start = source.getDefiningOp<tensor::ExtractSliceOp>();
    if (start ? start.getSource() != tensor : source != tensor)
      continue;

    auto store = [&] {
      if (source == result)
        return builder.store(emitter.resultBuffer(index),
                             emitter.generator().offsetOf(result, position), element());
      VectorBuilder::Scope scope(builder);
      emitter.generator().bind(source, element());
      emitter.storeResult(index, position);
    };
    size_t dimension = emitter.seed()->getAttrOfType<IntegerAttr>("dimension").getInt();
    Index kept = tensorSizes(emitter.space(), result)[dimension];
    if (kept == tensorSizes(emitter.space(), tensor)[dimension])
      store();
    else
      builder.when(builder.isLess(position[dimension], kept), store);
  }
}

void scanLine(Emitter &emitter, const Lines &lines, Index outer, Index inner) {
  VectorBuilder &builder = emitter.builder();
  auto scan = cast<tg::ScanOp>(emitter.seed());
  Index length = lines.length();
  SumLoop loop(builder,
               findSums(scan.getCombiner().getArguments().take_front(scan.getNumResults())));

  // Takes the running values before step number `step`, of which there are none at first.
  auto advance = [&](Index step, ValueRange running) {
    Index along = bounded(scan.getReverse() ? length - step - 1 : step, length);
    Position position = lines.position(outer, along, inner);
    Values values(running);
    for (Value input : scan.getInputs())
      values.push_back(emitter.generator().element(input, position));
    if (!running.empty())
      values = RegionEvaluator(emitter.generator()).run(scan.getCombiner().front(), values);

    for (unsigned number = 0; number < values.size(); ++number) {
      values[number] = builder.spread(values[number]);
      storeSeedResult(emitter, number, position,
                      [&] { return loop.whole(number, values[number]); });
    }
    return values;
  };

  loop.run(length - 1, 1, advance(emitter.space().constant(0), {}),
           [&](Index step, ValueRange running) { return advance(step + 1, running); });
}

} // namespace tegula
