#include "compiler/import/layers/recurrent.h"

#include "compiler/import/builder/loops.h"

using namespace mlir;

namespace tegula::layers {
namespace {

/// A step takes what the input adds to all gates, and the state.
struct Cell {
  GraphBuilder &builder;
  const Recurrence &layer;
  Size hidden;

  Tensor part(const Tensor &all, int64_t place) const {
    return sliceAlong(builder, all, all.rank() - 1, hidden * place, hidden);
  }

  Tensor gate(const Tensor &all, int64_t number) const { return part(all, layer.gates[number]); }

  /// What the state adds to the `count` gates from the place `first` on.
  Tensor feedBack(const Tensor &state, int64_t first, int64_t count) const {
    auto rows = [&](const Tensor &all) {
      return all.value ? sliceAlong(builder, all, 0, hidden * first, hidden * count) : all;
    };
    return plus(builder, sumOfProducts(builder, "bk,nk->bn", state, rows(layer.stateWeights)),
                rows(layer.stateBias));
  }

  Tensors step(const Tensor &input, const Tensors &state) const {
    if (layer.gates.size() == 1)
      return {map(builder, plus(builder, feedBack(state[0], 0, 1), input), layer.activations[0])};
    return layer.gates.size() == 3 ? stepGated(input, state[0]) : stepLongShort(input, state);
  }

  Tensors stepGated(const Tensor &input, const Tensor &state) const {
    Tensor fed = feedBack(state, 0, layer.resetsLast ? 3 : 2);
    auto opening = [&](int64_t number) {
      return map(builder, plus(builder, gate(fed, number), gate(input, number)),
                 layer.activations[0]);
    };
    Tensor remembered = layer.resetsLast ? times(builder, gate(fed, 2), opening(1))
                                         : feedBack(times(builder, state, opening(1)), 2, 1);
    return {applyTo(builder, {state, opening(0), gate(input, 2), remembered}, [&](Elements x) {
      return (1 - x[1]) * layer.activations[1](x[2] + x[3]) + x[1] * x[0];
    })};
  }

  Tensors stepLongShort(const Tensor &input, const Tensors &state) const {
    Tensor sums = plus(builder, feedBack(state[0], 0, 4), input);
    auto opening = [&](int64_t number, const Tensor &memory) {
      Tensor sum = gate(sums, number);
      if (layer.peepholes.value)
        sum = plus(builder, sum, times(builder, memory, part(layer.peepholes, number)));
      return map(builder, sum, layer.activations[0]);
    };
    Tensor memory = applyTo(
        builder, {state[1], opening(0, state[1]), opening(2, state[1]), gate(sums, 3)},
        [&](Elements x) {
          return (layer.isCoupled ? 1 - x[1] : x[2]) * x[0] + x[1] * layer.activations[1](x[3]);
        });
    Tensor output = applyTo(builder, {memory, opening(1, memory)},
                            [&](Elements x) { return x[1] * layer.activations[2](x[0]); });
    if (layer.projection.value)
      output = sumOfProducts(builder, "bk,nk->bn", output, layer.projection);
    return {output, memory};
  }
};

} // namespace

Tensors recur(GraphBuilder &builder, const Recurrence &layer, const Tensor &inputs,
              const Tensors &initial) {
  Cell cell{builder, layer, initial.back().shape[1]};
  Tensor projected = plus(
      builder, sumOfProducts(builder, "tbk,nk->tbn", inputs, layer.inputWeights), layer.inputBias);
  Size length = inputs.shape[0];
  Tensor lengths = alongAxis(builder, layer.lengths, 0, 2);
  Tensors results = iterate(builder, length, initial, [&](Size number, const Tensors &state) {
    Size time = layer.isBackward ? length - 1 - number : number;
    Tensors next = cell.step(sliceAt(builder, projected, 0, time), state);
    next.push_back(next[0]);
    if (!lengths.value)
      return next;
    Tensors idle = state;
    idle.push_back(filled(builder, state[0].shape, state[0].element, 0));
    for (auto [tensor, otherwise] : llvm::zip(next, idle))
      tensor = applyTo(builder, {tensor, otherwise, lengths}, [&](Elements x) {
        return select(builder.less(time, toIndex(x[2])), x[0], x[1]);
      });
    return next;
  });
  if (layer.isBackward && !builder.hasFailed())
    results.back() = reverse(builder, results.back(), 0);
  return results;
}

} // namespace tegula::layers
