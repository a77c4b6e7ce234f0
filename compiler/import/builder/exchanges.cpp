#include "compiler/import/builder/exchanges.h"

#include "compiler/import/builder/operations.h"
#include "compiler/ir/dialect/exchange_ops.h"
#include "compiler/ir/dialect/shapes.h"

using namespace mlir;

namespace tegula::building {
namespace {

using format::ExchangeKind;

/// What a network carries in the time of one more exchange: some microseconds at some GB/s.
constexpr double kLatencyBytes = 64 << 10;
/// Stands in for a dynamic size.
constexpr double kAssumedSize = 16;

double likelyBytesOf(const Tensor &tensor) {
  auto bytes = static_cast<double>(elementSizeBytes(tensorType(tensor.value).getElementType()));
  for (Size size : tensor.shape)
    bytes *= size.isConstant() ? static_cast<double>(size.constant()) : kAssumedSize;
  return bytes;
}

/// The elements as `count` rows. The last element fills up the rows that are short.
Tensor asEvenRows(GraphBuilder &builder, const Tensor &tensor, int64_t count) {
  Size total = product(tensor.shape);
  if (std::optional<Size> length = divideExactly(builder, total, count))
    return reshape(builder, tensor, {count, *length});
  Tensor flat = reshape(builder, tensor, {total});
  Shape shape = {count, divideRoundingUp(total, count)};
  return generate(builder, shape, [&](const Sizes &position) {
    return extract(builder, flat, {minimum(linearize(position, shape), total - 1)});
  });
}

} // namespace

Tensor rankOfProcess(GraphBuilder &builder, int64_t processCount) {
  Type element = builder.getI32Type();
  if (processCount == 1)
    return filled(builder, {}, element, 0);
  return {tg::RankOp::create(builder, RankedTensorType::get({}, element)), element, {}};
}

Tensor exchange(GraphBuilder &builder, ExchangeKind kind, const Tensor &sent,
                const Groups &groups) {
  bool addsStack = kind == ExchangeKind::Gather;
  if (groups.size == 1 && (addsStack || kind == ExchangeKind::AllToAll))
    return addsStack ? unsqueeze(builder, sent, 0) : sent;

  RankedTensorType type = tensorType(sent.value);
  SmallVector<Value> sizes;
  for (auto [dimension, size] : llvm::enumerate(sent.shape))
    if (type.isDynamicDim(dimension))
      sizes.push_back(builder.valueOf(size));

  Tensor received = sent;
  if (addsStack) {
    received.shape.insert(received.shape.begin(), groups.size);
    type = RankedTensorType::Builder(type).insertDim(groups.size, 0);
  }
  received.value =
      tg::ExchangeOp::create(builder, type, format::kExchangeNames[static_cast<size_t>(kind)],
                             sent.value, sizes, groups.ranks, groups.size);
  return received;
}

Tensor stackParts(GraphBuilder &builder, const Tensor &tensor, int64_t axis, int64_t count) {
  Shape shape = withSize(tensor.shape, axis, divideEvenly(builder, tensor.shape[axis], count));
  shape.insert(shape.begin() + axis, count);
  return builder.hasFailed() ? tensor : moveAxis(builder, reshape(builder, tensor, shape), axis, 0);
}

Tensor joinParts(GraphBuilder &builder, const Tensor &stack, int64_t axis) {
  Shape shape(llvm::drop_begin(stack.shape));
  shape[axis] = stack.shape.front() * shape[axis];
  return reshape(builder, moveAxis(builder, stack, 0, axis), shape);
}

Tensor allReduce(GraphBuilder &builder, const Tensor &tensor, const Groups &groups,
                 function_ref<Tensor(const Tensor &)> fold) {
  // Gathering whole tensors takes one exchange, in which a process receives n - 1 of them. If each
  // folds one n-th, it takes two, and a process receives less than 2. The bits are the same.
  auto others = static_cast<double>(groups.size - 1);
  double savedTensors = others - 2 * others / (others + 1);
  if (savedTensors * likelyBytesOf(tensor) <= kLatencyBytes)
    return fold(exchange(builder, ExchangeKind::Gather, tensor, groups));

  Tensor rows = asEvenRows(builder, tensor, groups.size);
  Tensor own = fold(exchange(builder, ExchangeKind::AllToAll, rows, groups));
  Tensor all = flatten(builder, exchange(builder, ExchangeKind::Gather, own, groups));
  return reshape(builder, truncate(builder, all, 0, product(tensor.shape)), tensor.shape);
}

} // namespace tegula::building
