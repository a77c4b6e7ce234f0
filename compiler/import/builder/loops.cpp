#include "compiler/import/builder/loops.h"

#include "compiler/import/builder/operations.h"

#include <mlir/Dialect/SCF/IR/SCF.h>

using namespace mlir;

namespace tegula::building {
namespace {

/// The sets of axes are built one by one, and rank 8 has up to 70 of a kind.
constexpr int64_t kHighestRankOfUnknownAxes = 8;
/// The room that a stack starts with, in a loop whose length is not known.
constexpr int64_t kFirstCapacity = 16;

/// A tensor as control flow passes it on. A size that is not given may differ each time.
struct Slot {
  explicit Slot(const Tensor &tensor)
      : element(tensor.element), sizes(tensor.shape.begin(), tensor.shape.end()) {}

  RankedTensorType type() const {
    auto shape = llvm::map_to_vector(sizes, [](std::optional<Size> size) {
      return size && size->isConstant() ? size->constant() : ShapedType::kDynamic;
    });
    return RankedTensorType::get(shape, storageType(element));
  }

  /// Forgets the sizes that `tensor` does not share, and says whether there were any.
  bool admit(GraphBuilder &builder, const Tensor &tensor) {
    if (!builder.require(tensor.element == element && tensor.shape.size() == sizes.size(),
                         "a value is a " + spell(type()) + " on one path and a " +
                             spell(tensor.value.getType()) +
                             " on another; if a size decides which, fix it with --input-shape"))
      return false;
    bool hasChanged = false;
    for (auto [size, given] : llvm::zip(sizes, tensor.shape)) {
      if (size && !builder.resolve(*size).isSameAs(builder.resolve(given))) {
        size.reset();
        hasChanged = true;
      }
    }
    return hasChanged;
  }

  Tensor receive(GraphBuilder &builder, Value value) const {
    Tensor tensor = tensorOf(builder, value, element);
    Shape shape = tensor.shape;
    for (auto [size, known] : llvm::zip(shape, sizes))
      size = known.value_or(size);
    return reshape(builder, tensor, shape);
  }

  Type element;
  SmallVector<std::optional<Size>> sizes;
};

using Slots = SmallVector<Slot>;

SmallVector<Value> pass(GraphBuilder &builder, ArrayRef<Slot> slots, ArrayRef<Tensor> tensors) {
  SmallVector<Value> values;
  for (auto [slot, tensor] : llvm::zip(slots, tensors))
    values.push_back(castTo(builder, tensor, slot.type()));
  return values;
}

Tensors receive(GraphBuilder &builder, ArrayRef<Slot> slots, ValueRange values) {
  Tensors tensors;
  for (auto [slot, value] : llvm::zip(slots, values))
    tensors.push_back(slot.receive(builder, value));
  return tensors;
}

/// Tries the candidates in turn, and takes the last without asking.
Tensors chooseAmong(GraphBuilder &builder, Size mask, ArrayRef<int64_t> candidates, int64_t rank,
                    function_ref<Tensors(ArrayRef<int64_t>)> body) {
  auto first = [&] {
    Dimensions axes = dimensionsBelow(rank);
    llvm::erase_if(axes, [&](int64_t axis) { return (candidates[0] >> axis & 1) == 0; });
    return body(axes);
  };
  if (candidates.size() == 1)
    return first();
  return chooseBetween(builder, builder.equal(mask, candidates[0]), first, [&] {
    return chooseAmong(builder, mask, candidates.drop_front(), rank, body);
  });
}

class Loop {
public:
  Loop(GraphBuilder &builder, std::optional<Size> count, Tensors state, bool isConditional)
      : builder_(builder), count_(count), initial_(std::move(state)),
        isConditional_(isConditional || !count), stateSize_(initial_.size()) {
    for (const Tensor &tensor : initial_)
      slots_.emplace_back(tensor);
  }

  Tensors build(Step step) {
    while (!tryBody(step))
      if (builder_.hasFailed())
        return {};

    // A condition that never turns false only decides whether the loop starts.
    if (isConditional_ && isCounted())
      count_ = select(truthOf(builder_, initial_[0]), *count_, 0);
    for (const Slot &stack : ArrayRef(slots_).drop_front(stateSize_)) {
      Shape shape;
      for (std::optional<Size> size : stack.sizes)
        shape.push_back(size.value_or(0));
      initial_.push_back(undefined(builder_, shape, stack.element));
    }
    if (count_ && count_->is(0))
      return initial_;
    return isCounted() ? buildCounted() : buildConditional();
  }

private:
  bool isCounted() const { return count_ && (!isConditional_ || keepsCondition_); }

  /// False if the state changed its shape, so that the body has to be built again.
  bool tryBody(Step step) {
    body_.dropAllReferences();
    body_.getBlocks().clear();
    Block &block = body_.emplaceBlock();
    Size number(builder_, block.addArgument(builder_.getIndexType(), builder_.getLoc()));
    for (const Slot &slot : slots_)
      block.addArgument(slot.type(), builder_.getLoc());

    bool isSettled = false;
    builder_.inBlock(block, [&] {
      Tensors state = receive(builder_, slots_, block.getArguments().drop_front());
      Tensors next = step(number, state);
      if (!builder_.require(next.size() >= stateSize_, "the body has too few outputs"))
        return;
      isSettled = true;
      for (auto [slot, tensor] : llvm::zip(slots_, next))
        isSettled &= !slot.admit(builder_, tensor);
      if (!isSettled || builder_.hasFailed())
        return;

      keepsCondition_ = isConditional_ &&
                        (next[0].value == state[0].value || constantAt(builder_, next[0]) == 1.0);
      for (Tensor &part : llvm::drop_begin(next, stateSize_))
        part = stack(block, number, part);
      SmallVector<Value> yielded = pass(builder_, slots_, next);
      if (!isCounted())
        yielded.insert(yielded.begin(), (number + 1).value());
      scf::YieldOp::create(builder_, yielded);
    });
    return isSettled && !builder_.hasFailed();
  }

  /// Adds a stack to what the loop carries, and puts `part` on it.
  Tensor stack(Block &block, Size number, const Tensor &part) {
    Tensor layer = unsqueeze(builder_, part, 0);
    Slot slot(layer);
    for (std::optional<Size> &size : slot.sizes)
      if (!size->isConstant() && size->value().getParentBlock() == &block)
        size.reset();
    slot.sizes[0] = isConditional_ ? std::nullopt : count_;
    slots_.push_back(slot);

    Tensor whole = slot.receive(builder_, block.addArgument(slot.type(), builder_.getLoc()));
    if (llvm::any_of(slot.sizes, [](std::optional<Size> size) { return !size; }))
      whole = makeRoom(whole, number, layer);
    return updateSlice(builder_, whole, layer, withSize(Sizes(layer.rank(), 0), 0, number));
  }

  /// A stack whose shape is not known before the loop starts empty, and doubles when it is full.
  Tensor makeRoom(const Tensor &stack, Size number, const Tensor &layer) {
    Scalar isFirst = builder_.equal(number, 0);
    for (auto [size, given] : llvm::drop_begin(llvm::zip(stack.shape, layer.shape)))
      builder_.check(isFirst | builder_.equal(size, given),
                     "a scan output must keep its shape, but a size went from {0} to {1}",
                     {size, given});

    Size capacity = stack.shape[0];
    auto grow = [&] {
      Size larger = isCounted() ? *count_ : maximum(number * 2, kFirstCapacity);
      Tensor room = undefined(builder_, withSize(layer.shape, 0, larger), layer.element);
      return chooseBetween(
          builder_, isFirst, [&] { return Tensors{room}; },
          [&] { return Tensors{updateSlice(builder_, room, stack, Sizes(room.rank(), 0))}; });
    };
    Tensor enough = chooseBetween(builder_, isFirst | builder_.equal(number, capacity), grow,
                                  [&] { return Tensors{stack}; })[0];
    return reshape(builder_, enough, withSize(layer.shape, 0, enough.shape[0]));
  }

  Tensors buildCounted() {
    SmallVector<Value> values = pass(builder_, slots_, initial_);
    auto loop = scf::ForOp::create(builder_, builder_.valueOf(0), builder_.valueOf(*count_),
                                   builder_.valueOf(1), values, [](auto &&...) {});
    loop.getRegion().takeBody(body_);
    return finish(loop.getResults(), *count_);
  }

  Tensors buildConditional() {
    SmallVector<Value> values = pass(builder_, slots_, initial_);
    values.insert(values.begin(), builder_.valueOf(0));
    SmallVector<Type> types(ValueRange(values).getTypes());
    auto loop = scf::WhileOp::create(builder_, TypeRange(types), ValueRange(values));
    loop.getAfter().takeBody(body_);

    Block &test = loop.getBefore().emplaceBlock();
    for (Type type : types)
      test.addArgument(type, builder_.getLoc());
    builder_.inBlock(test, [&] {
      Scalar goesOn = extract(builder_, slots_[0].receive(builder_, test.getArgument(1)));
      if (count_)
        goesOn = goesOn & builder_.less({builder_, test.getArgument(0)}, *count_);
      scf::ConditionOp::create(builder_, goesOn.value, test.getArguments());
    });
    return finish(loop.getResults().drop_front(), {builder_, loop.getResult(0)});
  }

  Tensors finish(ValueRange results, Size iterations) {
    Tensors tensors = receive(builder_, slots_, results);
    for (Tensor &stack : llvm::drop_begin(tensors, stateSize_))
      stack = truncate(builder_, stack, 0, iterations);
    return tensors;
  }

  GraphBuilder &builder_;
  std::optional<Size> count_;
  Tensors initial_;
  bool isConditional_;
  size_t stateSize_;
  /// The state, then the stacks.
  Slots slots_;
  Region body_;
  bool keepsCondition_ = false;
};

} // namespace

Tensors chooseBetween(GraphBuilder &builder, Scalar condition, function_ref<Tensors()> ifTrue,
                      function_ref<Tensors()> ifFalse) {
  Tensors whenTrue;
  Tensors whenFalse;
  return buildBranches(
      builder, condition,
      [&](bool side) { (side ? whenTrue : whenFalse) = side ? ifTrue() : ifFalse(); },
      [&](bool side) { return side ? whenTrue : whenFalse; });
}

Tensors buildBranches(GraphBuilder &builder, Scalar condition, function_ref<void(bool)> build,
                      function_ref<Tensors(bool)> conclude) {
  if (std::optional<bool> truth = condition.truth()) {
    build(*truth);
    return conclude(*truth);
  }

  OperationState state(builder.getLoc(), scf::IfOp::getOperationName(), condition.value, {});
  Block &trueBlock = state.addRegion()->emplaceBlock();
  Block &falseBlock = state.addRegion()->emplaceBlock();
  if (auto failure = builder.attempt([&] { builder.inBlock(trueBlock, [&] { build(true); }); })) {
    builder.checkAvoided(~condition, *failure);
    build(false);
    return conclude(false);
  }
  if (auto failure = builder.attempt([&] { builder.inBlock(falseBlock, [&] { build(false); }); })) {
    builder.checkAvoided(condition, *failure);
    builder.adopt(trueBlock);
    return conclude(true);
  }

  Tensors first;
  Tensors second;
  builder.inBlock(trueBlock, [&] { first = conclude(true); });
  builder.inBlock(falseBlock, [&] { second = conclude(false); });
  builder.require(first.size() == second.size(), "the branches have " + Twine(first.size()) +
                                                     " and " + Twine(second.size()) + " outputs");

  Slots slots;
  for (auto [one, other] : llvm::zip(first, second)) {
    slots.emplace_back(one).admit(builder, other);
    state.addTypes(slots.back().type());
  }
  if (builder.hasFailed()) {
    // Callers may look at what a branch would have given.
    for (Tensor &tensor : first)
      tensor = undefined(builder, Shape(tensor.rank(), 0), tensor.element);
    return first;
  }

  builder.inBlock(trueBlock, [&] { scf::YieldOp::create(builder, pass(builder, slots, first)); });
  builder.inBlock(falseBlock, [&] { scf::YieldOp::create(builder, pass(builder, slots, second)); });
  return receive(builder, slots, builder.OpBuilder::create(state)->getResults());
}

Tensors forEachSetOfAxes(GraphBuilder &builder, ArrayRef<Size> axes, int64_t rank,
                         function_ref<Tensors(ArrayRef<int64_t>)> body) {
  if (builder.hasFailed())
    return {};
  if (std::optional<Dimensions> known = asConstants(axes)) {
    llvm::sort(*known);
    return body(*known);
  }
  if (!builder.require(rank <= kHighestRankOfUnknownAxes && std::ssize(axes) <= rank,
                       "at rank " + Twine(rank) + " these axes must be known when compiling"))
    return {};

  Size mask = 0;
  for (int64_t axis = 0; axis < rank; ++axis)
    mask = mask + lookUp(builder, axes, Sizes(axes.size(), int64_t{1} << axis), axis, 0);
  Dimensions candidates = dimensionsBelow(int64_t{1} << rank);
  llvm::erase_if(candidates, [&](uint64_t set) { return llvm::popcount(set) != std::ssize(axes); });
  return chooseAmong(builder, mask, candidates, rank, body);
}

Tensors iterate(GraphBuilder &builder, std::optional<Size> count, const Tensors &state, Step step,
                bool isConditional) {
  return builder.hasFailed() ? Tensors() : Loop(builder, count, state, isConditional).build(step);
}

} // namespace tegula::building
